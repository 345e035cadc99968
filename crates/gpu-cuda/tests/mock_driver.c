// A driver that lists one GPU. With START defined, cuInit gives that code.
#include <stddef.h>
#include <string.h>

#ifndef START
#define START 0
#endif

int cuInit(unsigned flags) { return START; }
int cuGetErrorString(int status, const char **text) { *text = "a code from the future"; return 0; }
int cuDriverGetVersion(int *version) { *version = 11000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int len, int device) { strncpy(name, "Mock", len); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1 << 30; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { L2_CACHE_SIZE = 38, COMPUTE_CAPABILITY_MAJOR = 75 };
    *value = attribute == COMPUTE_CAPABILITY_MAJOR ? 6 : attribute == L2_CACHE_SIZE ? 2 << 20 : 1;
    return 0;
}
