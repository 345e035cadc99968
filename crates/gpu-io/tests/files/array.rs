use gpu_core::{DType, Element};
use gpu_io::Array;

#[test]
fn elements_come_back_in_their_own_type() {
    let array = Array::from_slice(&[1, 2], &[1i32, -2]).unwrap();
    assert_eq!(array.bytes(), [1, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff]);
    assert_eq!(array.to_vec::<i32>().unwrap(), [1, -2]);
    assert_eq!(Array::from_slice(&[2], &[true, false]).unwrap().to_vec::<bool>().unwrap(), [true, false]);
    assert!(Array::from_slice::<f64>(&[0], &[]).unwrap().to_vec::<f64>().unwrap().is_empty());
    assert!(Array::from_slice(&[3], &[1.0f32]).unwrap_err().to_string().contains("takes 12 bytes, not 4"));
}

#[test]
fn another_type_is_given_if_every_value_is_exact_in_it() {
    fn convert<From: Element, To: Element>(value: From) -> Result<To, String> {
        let array = Array::from_slice(&[2], &[From::default(), value]).unwrap();
        array.to_vec::<To>().map(|values| values[1]).map_err(|error| error.to_string())
    }
    assert_eq!(convert(3.0f32), Ok(3i64));
    assert_eq!(convert(-9223372036854775808f64), Ok(i64::MIN));
    assert_eq!(convert(16777216i64), Ok(16777216f32));
    assert_eq!(convert(u32::MAX), Ok(4294967295f64));
    assert_eq!(convert(1i32), Ok(true));
    assert_eq!(convert(true), Ok(half::f16::ONE));
    assert_eq!(convert(f64::INFINITY), Ok(f32::INFINITY));
    assert!(convert::<f64, f32>(f64::NAN).unwrap().is_nan());
    for (refused, cause) in [
        (convert::<_, f32>(16777217).err(), "element 1: the value 16777217 is not exact in f32"),
        (convert::<_, f64>(i64::MAX).err(), "9223372036854775807 is not exact"),
        (convert::<_, i64>(9223372036854775808f64).err(), "not exact in i64"),
        (convert::<_, i32>(0.5f32).err(), "0.5 is not exact"),
        (convert::<_, i32>(f32::NAN).err(), "NaN is not exact"),
        (convert::<_, i32>(u32::MAX).err(), "4294967295 is not exact"),
        (convert::<_, u32>(-1).err(), "-1 is not exact"),
        (convert::<_, bool>(2).err(), "2 is not exact"),
        (convert::<_, f32>(0.1f64).err(), "`rounded_to` rounds"),
    ] {
        assert!(refused.as_ref().is_some_and(|message| message.contains(cause)), "{refused:?} lacks {cause}");
    }
    let rounded = |value: f64| Array::from_slice(&[], &[value]).unwrap().rounded_to(DType::F32);
    assert_eq!(rounded(0.1).unwrap().to_vec::<f32>().unwrap(), [0.1]);
    assert!(rounded(1e39).unwrap_err().to_string().contains("too large for f32"));
}
