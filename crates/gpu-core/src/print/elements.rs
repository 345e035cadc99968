//! Elements as words: which digits they get, and how they line up.

use bytemuck::{Pod, pod_read_unaligned};
use half::{bf16, f16};

use crate::{DType, Float};

/// The most decimals of an element among others, unless the caller chooses.
const DECIMALS: usize = 8;
/// No float has more decimals than this.
const MOST_DECIMALS: usize = 1074;
/// Smaller numbers get an exponent.
const SMALLEST_PLAIN: f64 = 1e-4;
/// Numbers further apart than this all get an exponent.
const WIDEST_PLAIN_RATIO: f64 = 1e3;

/// The text of a tensor's only element.
pub fn alone(dtype: DType, bytes: &[u8], decimals: Option<usize>) -> String {
    match Elements::new(dtype, bytes) {
        Elements::Exact(words) => words.concat(),
        Elements::Floats(floats) => floats.first_alone(decimals),
    }
}

/// The text of each element, all of one width.
pub fn aligned(dtype: DType, bytes: &[u8], decimals: Option<usize>) -> Vec<String> {
    let words = match Elements::new(dtype, bytes) {
        Elements::Exact(words) => words,
        Elements::Floats(floats) => floats.words(decimals.map(|decimals| decimals.min(MOST_DECIMALS))),
    };
    let width = if dtype == DType::Bool { "False".len() } else { widest(&words, str::len) };
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

fn widest(words: &[String], measure: impl Fn(&str) -> usize) -> usize {
    words.iter().map(|word| measure(word)).max().unwrap_or(0)
}

enum Elements {
    Exact(Vec<String>),
    Floats(Floats),
}

impl Elements {
    fn new(dtype: DType, bytes: &[u8]) -> Self {
        fn each<T: Pod, R>(bytes: &[u8], convert: impl Fn(T) -> R) -> Vec<R> {
            bytes.chunks(size_of::<T>()).map(pod_read_unaligned).map(convert).collect()
        }
        fn floats<T: Float + Pod>(bytes: &[u8], digits: i32) -> Elements {
            Elements::Floats(Floats { values: each(bytes, T::to_f64), digits, round: |x| T::from_f64(x).to_f64() })
        }
        match dtype {
            DType::F64 => floats::<f64>(bytes, 16),
            DType::F32 => floats::<f32>(bytes, 6),
            DType::F16 => floats::<f16>(bytes, 3),
            DType::Bf16 => floats::<bf16>(bytes, 2),
            DType::I32 => Self::Exact(each(bytes, |x: i32| x.to_string())),
            DType::I64 => Self::Exact(each(bytes, |x: i64| x.to_string())),
            DType::U32 => Self::Exact(each(bytes, |x: u32| x.to_string())),
            DType::Bool => Self::Exact(each(bytes, |x: u8| if x == 0 { "False" } else { "True" }.to_owned())),
        }
    }
}

/// Floats of any type.
struct Floats {
    values: Vec<f64>,
    /// How many digits before the point the type can be trusted with.
    digits: i32,
    /// To the nearest value of the type.
    round: fn(f64) -> f64,
}

impl Floats {
    fn first_alone(&self, decimals: Option<usize>) -> String {
        let x = self.values[0];
        let is_plain = x == 0.0 || (SMALLEST_PLAIN..10f64.powi(self.digits)).contains(&x.abs());
        match decimals {
            _ if !x.is_finite() => name(x),
            Some(decimals) => format!("{x:.decimals$}"),
            None if is_plain => format!("{:?}", self.shortest(x)),
            None => {
                let (mantissa, exponent) = split_exponent(&format!("{:e}", self.shortest(x)));
                format!("{mantissa}e{exponent:+03}")
            }
        }
    }

    /// Finite values line up once they are aligned to the right.
    fn words(&self, decimals: Option<usize>) -> Vec<String> {
        let finite: Vec<_> = self.values.iter().copied().filter(|x| x.is_finite()).collect();
        let write = if self.need_exponents(&finite) { Self::scientific } else { Self::plain };
        let mut numbers = write(self, &finite, decimals).into_iter();
        self.values.iter().flat_map(|&x| if x.is_finite() { numbers.next() } else { Some(name(x)) }).collect()
    }

    fn need_exponents(&self, finite: &[f64]) -> bool {
        let sizes = finite.iter().map(|x| x.abs()).filter(|&size| size > 0.0);
        let (least, most) = sizes.fold((f64::INFINITY, 0.0), |(least, most), size| (size.min(least), size.max(most)));
        most >= 10f64.powi(self.digits.min(DECIMALS as i32))
            || least < (self.round)(SMALLEST_PLAIN)
            || (self.round)(most / least) > WIDEST_PLAIN_RATIO
    }

    fn plain(&self, finite: &[f64], decimals: Option<usize>) -> Vec<String> {
        let write = |&x: &f64| match decimals {
            Some(decimals) => with_point(format!("{x:.decimals$}")),
            None => brief(self.shortest(x).to_string(), || format!("{x:.DECIMALS$}")),
        };
        let words: Vec<_> = finite.iter().map(write).collect();
        let most = widest(&words, count_decimals);
        words.iter().map(|word| format!("{word}{}", " ".repeat(most - count_decimals(word)))).collect()
    }

    fn scientific(&self, finite: &[f64], decimals: Option<usize>) -> Vec<String> {
        let needed = |&x: &f64| {
            let mantissa = |text: String| split_exponent(&text).0;
            count_decimals(&brief(mantissa(format!("{:e}", self.shortest(x))), || mantissa(format!("{x:.DECIMALS$e}"))))
        };
        let decimals = decimals.unwrap_or_else(|| finite.iter().map(needed).max().unwrap_or(0));
        let parts: Vec<_> = finite.iter().map(|x| split_exponent(&format!("{x:.decimals$e}"))).collect();
        let width = if parts.iter().any(|(_, exponent)| exponent.abs() >= 100) { 4 } else { 3 };
        parts.into_iter().map(|(mantissa, exponent)| format!("{}e{exponent:+0width$}", with_point(mantissa))).collect()
    }

    /// The decimal with the fewest digits that is this value of the type, so that an f32 shows as 0.1.
    fn shortest(&self, x: f64) -> f64 {
        let rounded = |decimals: usize| format!("{x:.decimals$e}").parse().ok();
        (0..=DECIMALS).filter_map(rounded).find(|&short| (self.round)(short) == x).unwrap_or(x)
    }
}

/// A number's shortest text, or its rounded one without trailing zeros if that has too many decimals.
fn brief(shortest: String, rounded: impl FnOnce() -> String) -> String {
    with_point(if count_decimals(&shortest) > DECIMALS { rounded().trim_end_matches('0').to_owned() } else { shortest })
}

fn name(not_finite: f64) -> String {
    not_finite.to_string().to_lowercase()
}

fn with_point(number: String) -> String {
    if number.contains('.') { number } else { number + "." }
}

fn count_decimals(number: &str) -> usize {
    number.split_once('.').map_or(0, |(_, decimals)| decimals.len())
}

fn split_exponent(number: &str) -> (String, i32) {
    let parts = number.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa.into(), exponent.parse().ok()?)));
    parts.expect("`{:e}` gives every finite number an exponent")
}
