//! Tensors as text, as NumPy's `str` gives them.

mod edges;
mod elements;

use std::fmt::{self, Write};

use self::edges::{EDGE, Edges};
use crate::raw::RawTensor;
use crate::{AnyTensor, Backend, Element, Tensor};

const LINE_WIDTH: usize = 75;
const GAP: &str = "...";

/// Waits for the device, and shows the elements as NumPy does.
///
/// Past 1,000 elements, only the first and last three of each dim are downloaded and shown. A precision, as in `{:.3}`,
/// fixes the number of decimals.
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::from_slice(&device, &[2, 2], &[1.0f32, -2.5, 30.0, 0.125])?;
/// assert_eq!(format!("{x}"), "[[ 1.    -2.5  ]\n [30.     0.125]]");
/// assert_eq!(format!("{x:.1}"), "[[ 1.0 -2.5]\n [30.0  0.1]]");
/// # Ok::<(), gpu_core::Error>(())
/// ```
///
/// If the elements cannot be read, as when they come from a bad index, the text is the error.
/// `{:?}` shows only the type, the shape and the device, and never waits.
impl<B: Backend, T: Element> fmt::Display for Tensor<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(self.raw(), f)
    }
}

/// As [`Tensor`]'s.
impl<B: Backend> fmt::Display for AnyTensor<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(self.raw(), f)
    }
}

fn print(tensor: &RawTensor, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if tensor.is_empty() {
        return f.write_str("[]");
    }
    let edges = match Edges::read(&tensor.detach()) {
        Ok(edges) => edges,
        // `fmt::Error` would make `println!` and `to_string` panic.
        Err(error) => return write!(f, "<{tensor:?} cannot be read: {error}>"),
    };
    if tensor.rank() == 0 {
        return f.write_str(&elements::alone(tensor.dtype(), &edges.bytes, f.precision()));
    }
    let words = elements::aligned(tensor.dtype(), &edges.bytes, f.precision());
    Layout { whole: tensor.shape(), shown: &edges.shape }.block(f, 0, &words)
}

/// Brackets, line breaks and gaps.
struct Layout<'a> {
    whole: &'a [usize],
    shown: &'a [usize],
}

impl Layout<'_> {
    /// Writes the elements of one position in each of the dims before `dim`.
    fn block(&self, f: &mut fmt::Formatter<'_>, dim: usize, words: &[String]) -> fmt::Result {
        let (rank, indent) = (self.shown.len(), dim + 1);
        // `None` stands for what is left out.
        let mut parts: Vec<_> = words.chunks(words.len() / self.shown[dim]).map(Some).collect();
        if self.shown[dim] < self.whole[dim] {
            parts.insert(EDGE, None);
        }
        f.write_char('[')?;
        if indent == rank {
            self.row(f, parts.iter().map(|part| part.map_or(GAP, |words| &words[0])))?;
        } else {
            for (position, part) in parts.into_iter().enumerate() {
                if position > 0 {
                    write!(f, "{}{:indent$}", "\n".repeat(rank - indent), "")?;
                }
                match part {
                    Some(words) => self.block(f, dim + 1, words)?,
                    None => f.write_str(GAP)?,
                }
            }
        }
        f.write_char(']')
    }

    /// Wraps the words so that every bracket would fit on both sides of each line.
    fn row<'w>(&self, f: &mut fmt::Formatter<'_>, words: impl Iterator<Item = &'w str>) -> fmt::Result {
        let brackets = self.shown.len();
        let mut line = String::new();
        for word in words {
            if !line.is_empty() && line.len() + 1 + word.len() > LINE_WIDTH - 2 * brackets {
                write!(f, "{}\n{:brackets$}", line.trim_end(), "")?;
                line.clear();
            }
            if !line.is_empty() {
                line.push(' ');
            }
            line.push_str(word);
        }
        f.write_str(&line)
    }
}
