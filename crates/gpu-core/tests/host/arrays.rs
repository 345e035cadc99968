use gpu_core::{ErrorKind, Result, Tensor};
use ndarray::{Array, Array2, ArrayD, Ix0, Ix3, IxDyn, arr0, array, s};

use crate::cpu;

#[test]
fn any_layout_goes_there_and_back() -> Result<()> {
    let device = cpu();
    let (block, row) = (Array::from_shape_fn((2, 3, 4), |(i, j, k)| (100 * i + 10 * j + k) as i32), array![7, 8]);
    let views = [
        block.view(),
        block.t(),
        block.slice(s![1.., .., ..]),
        block.slice(s![..;-1, 1.., ..;2]),
        block.slice(s![.., ..0, ..]),
        row.broadcast((2, 3, 2)).unwrap(),
    ];
    for view in views {
        let tensor = Tensor::from_ndarray(&device, &view)?;
        assert_eq!(tensor.shape(), view.shape());
        assert_eq!(tensor.to_vec()?, view.iter().copied().collect::<Vec<_>>());
        assert_eq!(tensor.transpose(0, 2)?.to_ndarray::<Ix3>()?, view.t());
    }
    assert_eq!(Tensor::from_ndarray(&device, &arr0(true))?.to_ndarray::<Ix0>()?, arr0(true));
    assert_eq!(Tensor::from_ndarray(&device, &row)?.to_ndarray::<IxDyn>()?, row.into_dyn());
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused() -> Result<()> {
    let device = cpu();
    let as_matrix: Result<Array2<f32>> = Tensor::zeros(&device, &[4])?.to_ndarray();
    assert_eq!(as_matrix.unwrap_err().to_string(), "to_ndarray: the shape [4] does not fit an array of rank 2");

    let deep = Tensor::from_ndarray(&device, &ArrayD::<f32>::zeros(vec![1; 9])).unwrap_err();
    assert_eq!(deep.to_string(), "from_ndarray: a shape of rank 9 is past the limit of 8");

    let vast = Tensor::from_ndarray(&device, &arr0(1.0f32).broadcast(1 << 60).unwrap()).unwrap_err();
    assert_eq!(vast.kind(), ErrorKind::OutOfMemory);
    Ok(())
}
