use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use gpu_core::{Result, Tensor};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::cpu;

/// Notes each span and its fields, indented by the number of spans around it.
#[derive(Default)]
struct Outline {
    text: Mutex<String>,
    depth: Mutex<usize>,
}

impl Subscriber for Outline {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "gpu_ops"
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut line = " ".repeat(*self.depth.lock().unwrap()) + span.metadata().name();
        span.record(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
        writeln!(self.text.lock().unwrap(), "{line}").unwrap();
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        *self.depth.lock().unwrap() += 1;
    }

    fn exit(&self, _: &Id) {
        *self.depth.lock().unwrap() -= 1;
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}
}

#[test]
fn spans_nest_as_the_work_does() -> Result<()> {
    // Other tests meet the same spans at the same time, and with a single subscriber, `tracing` would remember that
    // their threads have none.
    let _second = tracing::Dispatch::new(Outline::default());
    let outline = Arc::new(Outline::default());
    let device = cpu();
    let (recording, _) = device.record(|| Tensor::<_, f32>::zeros(&device, &[1]))?;
    tracing::subscriber::with_default(outline.clone(), || {
        let x = Tensor::from_slice(&device, &[2], &[1.0f32, 2.0])?;
        let y = x.copy()?;
        recording.replay()?;
        y.to_vec()?;
        device.wait()
    })?;
    let expected = r#"
op name="from_slice"
 upload bytes=8
op name="copy"
 compile kernel="map"
op name="replay"
 replay
download bytes=8
wait
"#;
    assert_eq!(outline.text.lock().unwrap().trim(), expected.trim());
    Ok(())
}
