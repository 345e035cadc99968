//! A device's stream, with bursts of short kernels gathered into graphs.
//!
//! A launch costs the host several times as long as a short kernel takes the GPU, and changing a graph's node costs far
//! less. So once a burst has gone on for a while, its launches are held back until they fill a graph. Any other use of
//! the stream queues them first.
//!
//! Other code on the stream can see only memory that is lent or borrowed, so a launch on such memory is never held back.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use gpu_core::internal::{Binding, lock};
use gpu_core::{Error, ErrorKind, Result};

use crate::context::{Context, Memory, Stream};
use crate::discovery::Gpu;
use crate::graph::{Held, Template};
use crate::program::Program;

/// The short launches in a row that make a burst.
const BURST: usize = 8;
/// The launches of one graph. On an H100, twice as many gain 2%.
const GRAPH_NODES: usize = 32;
/// The most that a short kernel's buffers hold together.
const SHORT_BYTES: usize = 32 << 20;
/// The graphs that are kept. A loop meets the same runs of kernels again and again.
const MOST_TEMPLATES: usize = 64;

pub(crate) struct Queue {
    stream: Stream,
    gatherer: Mutex<Gatherer>,
}

impl Queue {
    pub fn new(gpu: &Gpu, stream: Stream) -> Self {
        // Older drivers may not let a node change its kernel.
        Self { stream, gatherer: Mutex::new(Gatherer { gathers: gpu.cuda_version >= 12_000, ..Gatherer::default() }) }
    }

    pub fn context(&self) -> &Arc<Context> {
        self.stream.context()
    }

    /// The stream, with all launches so far queued on it.
    pub fn stream(&self) -> Result<&Stream> {
        self.gatherer().end_burst(&self.stream)?;
        Ok(&self.stream)
    }

    /// How many launches are not yet on the stream.
    #[cfg(feature = "testing")]
    pub fn held(&self) -> usize {
        self.gatherer().held.len()
    }

    /// # Safety
    /// As for [`Program::launch`]. The buffers live until the stream is next waited for.
    #[inline]
    pub unsafe fn launch(
        &self,
        program: &Program,
        groups: u32,
        buffers: &[Binding<'_, Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        // Threads that launch at once get through sooner in turn than by contending inside the driver.
        let mut gatherer = self.gatherer();
        if !gatherer.gathers || !is_short(program, buffers) || buffers.iter().any(|buffer| buffer.is_shared) {
            gatherer.end_burst(&self.stream)?;
        } else if gatherer.streak < BURST {
            gatherer.streak += 1;
        } else {
            return gatherer.hold(&self.stream, program, groups, buffers, arguments);
        }
        // SAFETY: the caller's conditions are the same.
        unsafe { program.launch(&self.stream, groups, buffers, arguments) }?;
        program.has_run.store(true, Relaxed);
        Ok(())
    }

    fn gatherer(&self) -> MutexGuard<'_, Gatherer> {
        lock(&self.gatherer)
    }
}

/// A kernel's first launch may fail for want of local memory, which its caller must hear of. So it is never held back.
fn is_short(program: &Program, buffers: &[Binding<'_, Memory>]) -> bool {
    !program.source.has_clusters
        && program.has_run.load(Relaxed)
        && buffers.iter().map(|buffer| buffer.bytes).sum::<usize>() <= SHORT_BYTES
}

#[derive(Default)]
struct Gatherer {
    /// Unset once the stream is lost. The templates stay, since they may still be running.
    gathers: bool,
    lost: Option<Error>,
    /// The short launches since any other use of the stream, up to [`BURST`].
    streak: usize,
    held: Vec<Held>,
    words: Vec<u64>,
    templates: Vec<Template>,
    /// The one that last gave way to other kernels.
    replaced: usize,
}

impl Gatherer {
    fn hold(
        &mut self,
        stream: &Stream,
        program: &Program,
        groups: u32,
        buffers: &[Binding<'_, Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        let (start, maps) = (self.words.len(), program.maps(buffers, arguments)?);
        self.words.extend(buffers.iter().map(|buffer| buffer.memory.handle()).chain(arguments));
        self.held.push(Held { function: program.function.clone(), groups, maps, words: start..self.words.len() });
        if self.held.len() < GRAPH_NODES {
            return Ok(());
        }
        if self.launch_as_graph(stream).is_err() {
            // A full GPU has no room for a graph, and needs none for the launches.
            return self.end_burst(stream);
        }
        self.held.clear();
        self.words.clear();
        Ok(())
    }

    fn launch_as_graph(&mut self, stream: &Stream) -> Result<()> {
        let mut reused = self.templates.iter().position(|template| template.has_kernels_of(&self.held));
        if reused.is_none() && self.templates.len() == MOST_TEMPLATES {
            self.replaced = (self.replaced + 1) % MOST_TEMPLATES;
            reused = Some(self.replaced);
        }
        // SAFETY: each is a valid launch, whose buffers are alive since the stream has not been waited for.
        unsafe {
            match reused {
                Some(position) => self.templates[position].change(&self.held, &self.words)?,
                None => self.templates.push(Template::new(stream.context(), &self.held, &self.words)?),
            }
            self.templates[reused.unwrap_or(self.templates.len() - 1)].graph.launch(stream)
        }
    }

    /// Queues the held launches one by one. Their callers have been told of success, so a failure loses the device.
    #[inline]
    fn end_burst(&mut self, stream: &Stream) -> Result<()> {
        self.streak = 0;
        let launched = self.held.drain(..).try_for_each(|held| {
            // SAFETY: as in `launch_as_graph`.
            held.with_parameters(&self.words, |values| unsafe { held.function.launch(stream, held.groups, values) })
        });
        self.words.clear();
        if let Err(error) = launched {
            // Whoever hears of this may free memory next.
            _ = stream.wait();
            (self.gathers, self.lost) = (false, Some(Error::new(ErrorKind::DeviceLost, error.to_string())));
        }
        self.lost.clone().map_or(Ok(()), Err)
    }
}
