use serde::Serialize;
use vlm_api::{
    Answer, Error, Finish, GenerateOptions, Observation, OnText, Prompt, Seconds, Sources, Status,
    Step, Tokens, Value, Vlm, option_letter,
};

/// An answer as `roadvqa ask --json` prints it. Its fields are those of [`Answer`] and [`OptionScores`](vlm_api::OptionScores).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[expect(missing_docs)]
pub struct Report {
    pub answer: String,
    pub value: Option<Value>,
    pub status: Status,
    pub choices: Vec<char>,
    pub probabilities: Vec<f32>,
    pub finish: Finish,
    #[serde(flatten)]
    pub sources: Sources,
    pub observations: Vec<Observation>,
    pub tokens: Tokens,
    pub seconds: Times,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

/// Where a [`Report`]'s time went, in seconds.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Times {
    /// Loading the models, if the caller has filled it in.
    pub load: f64,
    /// The rest.
    #[serde(flatten)]
    pub answering: Seconds,
}

impl Report {
    /// Streams a reply; or if the prompt has options, scores them and gives the likeliest.
    pub fn ask(
        model: &dyn Vlm,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Self, Error> {
        if prompt.options.is_empty() {
            return model.stream(prompt, options, on_text).map(Self::from);
        }
        let scores = model.score_options(prompt)?;
        let best = scores.best().ok_or_else(|| Error::other("the model scored no option"))?;
        let (probabilities, answer) =
            (scores.probabilities.clone(), scores.into_answer(&prompt.options));
        let _ = on_text(&answer.text);
        Ok(Self { choices: vec![option_letter(best)], probabilities, ..answer.into() })
    }
}

impl From<Answer> for Report {
    fn from(answer: Answer) -> Self {
        let Answer {
            text,
            value,
            status,
            finish,
            sources,
            observations,
            tokens,
            seconds,
            warnings,
            steps,
            ..
        } = answer;
        Self {
            answer: text,
            value,
            status,
            choices: Vec::new(),
            probabilities: Vec::new(),
            finish,
            sources,
            observations,
            tokens,
            seconds: Times { load: 0.0, answering: seconds },
            warnings,
            steps,
        }
    }
}
