//! Finding the driver, among libraries built from `mock_driver.c`. A process loads one driver, so each test runs again
//! in a child that sees them.

#![cfg(target_os = "linux")]

use std::env;
use std::process::Command;

use gpu_core::{Backend, Device, ErrorKind};
use gpu_cuda::Cuda;

const STUB_LIBRARY: u32 = 34;

/// Runs this thread's test with libraries of these names, whose `cuInit` gives these codes.
fn with_libraries(libraries: &[(&str, u32)], test: impl FnOnce()) {
    if env::var_os("HAS_MOCK_DRIVER").is_some() {
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    for (name, code) in libraries {
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", &format!("-DSTART={code}"), "tests/mock_driver.c", "-o"]);
        assert!(compile.arg(folder.path().join(name)).status().unwrap().success());
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]);
    let output = child.env("HAS_MOCK_DRIVER", "1").env("LD_LIBRARY_PATH", folder.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains(" 1 passed"), "{}\n{said}", output.status);
}

#[test]
fn a_toolkits_stub_does_not_hide_the_driver() {
    with_libraries(&[("libcuda.so", STUB_LIBRARY), ("libcuda.so.1", 0)], || {
        let info = Cuda::devices().unwrap().remove(0);
        assert_eq!((&*info.name, info.cache_bytes()), ("Mock", 2 << 20));
    });
}

#[test]
fn a_code_newer_than_the_bindings_is_reported() {
    with_libraries(&[("libcuda.so.1", 1000)], || {
        let error = Cuda::devices().unwrap_err();
        assert_eq!(error.to_string(), "CUDA could not start: a code from the future (error 1000)");
    });
}

#[test]
fn a_missing_function_is_an_error() {
    with_libraries(&[("libcuda.so.1", 0)], || {
        assert_eq!(Device::<Cuda>::open(0).unwrap_err().kind(), ErrorKind::Driver);
    });
}
