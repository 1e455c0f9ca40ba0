//! Has a model check a question against its subject, and score it.

use vlm_api::{Error, GenerateOptions, Prompt, Vlm, fill, option_letter};

use super::fields::Written;
use crate::draft::words;
use crate::prompts::Requests;

pub(super) struct Judge<'a> {
    pub(super) model: &'a dyn Vlm,
    pub(super) requests: &'a Requests,
    pub(super) subject: &'a Prompt,
}

impl Judge<'_> {
    /// What the judge finds wrong, if anything. It answers a single choice itself, and is asked about each other answer.
    pub(super) fn objection(
        &self,
        Written { question, right, wrong }: &Written,
    ) -> Result<Option<String>, Error> {
        if right.len() == 1 && !wrong.is_empty() {
            // In an order that does not depend on which is right.
            let mut options = [&right[..], wrong].concat();
            options.sort();
            let chosen = likeliest(&self.weigh(question, &options)?).map(|index| &options[index]);
            return Ok((chosen != Some(&right[0])).then(|| {
                format!("The judge chose: {}", chosen.map_or("nothing", String::as_str))
            }));
        }
        for (answer, is_right) in right
            .iter()
            .map(|answer| (answer, true))
            .chain(wrong.iter().map(|answer| (answer, false)))
        {
            let request = fill(&self.requests.judge, &[("question", question), ("answer", answer)]);
            if likeliest(&self.weigh(&request, &["Yes".into(), "No".into()])?)
                != Some(usize::from(!is_right))
            {
                return Ok(Some(format!(
                    "The judge does not find this {}: {answer}",
                    if is_right { "right" } else { "wrong" }
                )));
            }
        }
        Ok(None)
    }

    /// How much the question adds to reasoning about the scene, from 0 to 1.
    pub(super) fn score(&self, written: &Written) -> Result<f32, Error> {
        let request = fill(
            &self.requests.score,
            &[("question", &written.question), ("answer", &written.right.join(", "))],
        );
        let weights = self.weigh(&request, &self.requests.score_levels)?;
        Ok(weights.iter().zip(0u8..).map(|(weight, level)| weight * f32::from(level)).sum::<f32>()
            / (weights.len() - 1) as f32)
    }

    /// The options' probabilities. A model that has none gives all to the one that it names, if it names any.
    fn weigh(&self, question: &str, options: &[String]) -> Result<Vec<f32>, Error> {
        let prompt = self.subject.clone().text(question).with_options(options);
        match self.model.score_options(&prompt) {
            Err(Error::Unsupported { .. }) => {}
            scores => return Ok(scores?.probabilities),
        }
        let reply = words(
            &self.model.generate(&prompt, &GenerateOptions::default().with_max_tokens(16))?.text,
        );
        let reply = reply.strip_prefix(&["answer".to_owned()]).unwrap_or(&reply);
        let is_named = |(index, option): (usize, &String)| {
            *reply == words(option) || reply.starts_with(&words(&option_letter(index).to_string()))
        };
        Ok(options.iter().enumerate().map(|option| f32::from(is_named(option))).collect())
    }
}

fn likeliest(weights: &[f32]) -> Option<usize> {
    (0..weights.len())
        .filter(|&index| weights[index] > 0.0)
        .max_by(|&a, &b| weights[a].total_cmp(&weights[b]))
}
