// CUB's primitives as C functions, which peers.py calls on PyTorch's tensors. Needs CUDA 12.9 or later.
//
// Each queues its work on the default stream. With no scratch memory, it only writes how many bytes it needs.
#include <cstdint>

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

extern "C" {

cudaError_t sum_all(void *scratch, size_t *bytes, int count, const float *x, float *total) {
    return cub::DeviceReduce::Sum(scratch, *bytes, x, total, count);
}

cudaError_t argmax_all(void *scratch, size_t *bytes, int count, const float *x, float *largest, int64_t *position) {
    return cub::DeviceReduce::ArgMax(scratch, *bytes, x, largest, position, count);
}

cudaError_t cumsum(void *scratch, size_t *bytes, int count, const float *x, float *sums) {
    return cub::DeviceScan::InclusiveSum(scratch, *bytes, x, sums, count);
}

cudaError_t histogram(void *scratch, size_t *bytes, int count, const float *x, int *counts) {
    const int bins = 256;
    return cub::DeviceHistogram::HistogramEven(scratch, *bytes, x, counts, bins + 1, 0.0f, 1.0f, count);
}

cudaError_t sort(void *scratch, size_t *bytes, int count, const float *x, const int *positions, float *sorted,
                 int *order) {
    return cub::DeviceRadixSort::SortPairs(scratch, *bytes, x, sorted, positions, order, count);
}
}
