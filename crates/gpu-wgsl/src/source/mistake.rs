//! naga's errors, in one form.

use std::error::Error as StdError;

use naga::back::pipeline_constants::PipelineConstantError;
use naga::front::wgsl::ParseError;
use naga::valid::ExpressionError::{DivideByZero, IndexOutOfBounds, NegativeIndex, ShiftAmountTooLarge};
use naga::valid::ValidationError;
use naga::{Scalar, Span, WithSpan};

use crate::spelling::spelling;

/// naga may list dozens of overloads.
const MOST_DETAILS: usize = 6;

/// What is wrong with a shader, and where in the text that naga was given.
pub struct Mistake {
    pub(super) spans: Vec<Span>,
    pub(super) message: String,
    /// Whether it lies in a constant's value, for which naga may have taken a `let`'s.
    pub(super) is_of_constant: bool,
}

impl Mistake {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { spans: vec![span], message: message.into(), is_of_constant: false }
    }
}

impl From<ParseError> for Mistake {
    fn from(error: ParseError) -> Self {
        let details = error.labels().map(|(_, label)| label).chain(error.notes());
        let is_news = |detail: &&str| *detail != "see msg" && !error.message().contains(detail);
        let details = details.filter(is_news).take(MOST_DETAILS);
        let message = details.fold(error.message().to_owned(), |message, detail| message + "; " + detail);
        Self { spans: error.labels().map(|(span, _)| span).collect(), message, is_of_constant: false }
    }
}

impl From<WithSpan<ValidationError>> for Mistake {
    fn from(error: WithSpan<ValidationError>) -> Self {
        let causes = std::iter::successors(Some(error.as_inner() as &dyn StdError), |&cause| cause.source());
        // The outer causes only say which function and expression hold the mistake.
        let cause = causes.last().unwrap_or(error.as_inner());
        let mut message = cause.to_string();
        for scalar in [Scalar::F16, Scalar::F32, Scalar::F64, Scalar::I32, Scalar::U32, Scalar::BOOL] {
            message = message.replace(&format!("{scalar:?}"), &spelling(scalar));
        }
        let mut spans: Vec<_> = error.spans().map(|&(span, _)| span).collect();
        spans.reverse();
        let is_of_constant = matches!(
            cause.downcast_ref(),
            Some(DivideByZero | IndexOutOfBounds(..) | NegativeIndex(_) | ShiftAmountTooLarge { .. })
        );
        Self { spans, message, is_of_constant }
    }
}

impl From<PipelineConstantError> for Mistake {
    fn from(error: PipelineConstantError) -> Self {
        match error {
            PipelineConstantError::ValidationError(error) => (*error).into(),
            _ => Self {
                is_of_constant: matches!(error, PipelineConstantError::ConstantEvaluatorError(_)),
                ..Self::new(Span::UNDEFINED, format!("with these overrides: {error}"))
            },
        }
    }
}
