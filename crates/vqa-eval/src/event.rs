/// News of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Earlier predictions were found, and will not be asked for again.
    Resumed {
        /// How many.
        kept: usize,
    },
    /// Something that the user should know of the run.
    Warning(&'a str),
    /// A slow step has come this far. Work that was resumed is in neither number.
    Progress {
        /// The step, such as "Answering".
        step: &'static str,
        /// How much of it is done. It is over when this reaches `total`.
        done: usize,
        /// How much there is to do.
        total: usize,
    },
    /// A sample got no answer. The run goes on.
    Failed {
        /// The sample.
        id: &'a str,
        /// Why.
        reason: &'a str,
    },
}

/// Receives each [`Event`], on the thread that started the work.
pub type OnEvent<'a> = &'a mut dyn FnMut(Event);
