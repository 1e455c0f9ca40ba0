//! From one sample to its prediction.

use std::cmp::Reverse;

use datasets::{Kind, Sample};
use vlm_api::{Part, Prompt, Vlm, option_letter};
use vqa_metrics::read_letters;

use crate::dataset::file_digest;
use crate::visit::Pictures;
use crate::{ChoiceSource, Error, Prediction, RunOptions};

/// Fails only where every other sample would fail too.
pub(crate) fn predict(
    model: &dyn Vlm,
    sample: &Sample,
    pictures: &Pictures,
    options: &RunOptions,
) -> Result<Prediction, Error> {
    // Before the files are read, so that a change in between makes the answer stale and not the hash.
    let media = file_digest(sample);
    let failed = |reason| Prediction { error: Some(reason), ..Prediction::default() };
    let mut prediction = match prompt(sample, pictures, options) {
        _ if options.generate.cancel.is_cancelled() => return Err(Error::Cancelled),
        Err(reason) => failed(reason),
        Ok(prompt) => match ask_each_rotation(model, prompt, options) {
            // A reply that was broken off is not the model's answer.
            _ if options.generate.cancel.is_cancelled() => return Err(Error::Cancelled),
            Ok(prediction) => prediction,
            Err(error @ vlm_api::Error::Unsupported { ability, .. })
                if ability.starts_with("score options") =>
            {
                return Err(Error::Model(error));
            }
            Err(error) => failed(error.to_string()),
        },
    };
    prediction.id.clone_from(&sample.id);
    prediction.media = media;
    Ok(prediction)
}

fn prompt(sample: &Sample, pictures: &Pictures, options: &RunOptions) -> Result<Prompt, String> {
    let mut sample = match options.with_reasoning {
        true => sample.with_reasoning().ok_or("it has no teacher's reasoning")?,
        false => sample.clone(),
    };
    if let (Kind::Open, Some(instruction)) = (sample.kind(), &options.open_instruction) {
        sample.question = format!("{}\n{instruction}", sample.question);
    }
    let mut prompt = sample.prompt_with(pictures.decode()?).map_err(|error| error.to_string())?;
    for part in &mut prompt.parts {
        if let (Part::Video(video), Some(frames)) = (part, options.frames) {
            *video = video.clone().at_most(frames);
        }
    }
    Ok(prompt)
}

fn ask_each_rotation(
    model: &dyn Vlm,
    mut prompt: Prompt,
    options: &RunOptions,
) -> Result<Prediction, vlm_api::Error> {
    let mut combined = ask(model, &prompt, options)?;
    let count = prompt.options.len();
    if !options.rotate || count == 0 {
        return Ok(combined);
    }
    combined.rotations.push(combined.choices.clone());
    for shift in 1..count {
        prompt.options.rotate_left(1);
        let mut rotated = ask(model, &prompt, options)?;

        let original = |position: usize| option_letter((position + shift) % count);
        let chosen =
            (0..count).filter(|&position| rotated.choices.contains(&option_letter(position)));
        let mut choices: Vec<char> = chosen.map(original).collect();
        choices.sort_unstable();
        combined.rotations.push(choices);

        if rotated.probabilities.len() == count {
            rotated.probabilities.rotate_right(shift);
        } else {
            combined.probabilities.clear();
        }
        for (sum, probability) in combined.probabilities.iter_mut().zip(&rotated.probabilities) {
            *sum += probability;
        }
        add_costs(&mut combined, &rotated);
    }

    if combined.probabilities.is_empty() {
        combined.choices = commonest(&combined.rotations);
    } else {
        combined.probabilities.iter_mut().for_each(|sum| *sum /= count as f32);
        choose_likeliest(&mut combined);
    }
    Ok(combined)
}

fn ask(
    model: &dyn Vlm,
    prompt: &Prompt,
    options: &RunOptions,
) -> Result<Prediction, vlm_api::Error> {
    let mut prediction = Prediction::default();
    let is_single_choice = !prompt.options.is_empty() && !prompt.multiple;
    let is_scored =
        is_single_choice && options.choice_source.for_model(model) == ChoiceSource::Scores;
    let scores = match is_scored.then(|| model.score_options(prompt)) {
        // Nobody asked for scores, so a reply will do. The report counts these.
        Some(Err(vlm_api::Error::Unsupported { .. }))
            if options.choice_source == ChoiceSource::Auto =>
        {
            None
        }
        scores => scores.transpose()?,
    };
    let sources = if let Some(scores) = scores {
        // JSON has no NaN, so one would make the saved predictions unreadable.
        if !scores.probabilities.iter().all(|probability| probability.is_finite()) {
            return Err(vlm_api::Error::other("the model's option scores are not numbers"));
        }
        prediction.probabilities = scores.probabilities;
        choose_likeliest(&mut prediction);
        if scores.from_reply {
            prediction.probabilities.clear();
        }
        (prediction.tokens, prediction.seconds) = (scores.tokens, scores.seconds);
        prediction.warnings = scores.warnings;
        (prediction.status, prediction.steps) = (scores.status, scores.steps);
        prediction.observations = scores.observations;
        scores.sources
    } else {
        let mut generate = options.generate.clone();
        generate.written_choice = true;
        let answer = model.generate(prompt, &generate)?;
        if !prompt.options.is_empty() {
            prediction.choices = read_letters(&answer.text, &prompt.options);
        }
        (prediction.answer, prediction.finish) = (answer.text.trim().to_owned(), answer.finish);
        (prediction.tokens, prediction.seconds) = (answer.tokens, answer.seconds);
        prediction.warnings = answer.warnings;
        (prediction.status, prediction.steps) = (answer.status, answer.steps);
        prediction.observations = answer.observations;
        answer.sources
    };
    (prediction.passages, prediction.figures) = (sources.passages, sources.figures);
    Ok(prediction)
}

/// The first of equals wins.
fn choose_likeliest(prediction: &mut Prediction) {
    let probabilities = prediction.probabilities.iter().enumerate();
    let best = probabilities.min_by(|(_, a), (_, b)| b.total_cmp(a));
    prediction.choices = best.map(|(index, _)| option_letter(index)).into_iter().collect();
    prediction.answer = prediction.choices.iter().collect();
}

/// The readable answer that was given most often; the first of equals.
fn commonest(answers: &[Vec<char>]) -> Vec<char> {
    let votes = |answer: &Vec<char>| answers.iter().filter(|&other| other == answer).count();
    let readable = answers.iter().filter(|answer| !answer.is_empty());
    readable.min_by_key(|answer| Reverse(votes(answer))).cloned().unwrap_or_default()
}

fn add_costs(total: &mut Prediction, more: &Prediction) {
    total.tokens.prompt += more.tokens.prompt;
    total.tokens.generated += more.tokens.generated;
    total.seconds.retrieve += more.seconds.retrieve;
    total.seconds.first_token += more.seconds.first_token;
    total.seconds.decode += more.seconds.decode;
}
