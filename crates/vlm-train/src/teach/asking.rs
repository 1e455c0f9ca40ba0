//! One question's lesson: a teacher's reasoning, and its answer in the light of that.

use std::cmp::Ordering;

use datasets::{Kind, Sample};
use vlm_api::{Answer, Error, Finish, Image, Observation, OptionScores, Vlm, option_letter};

use super::TeachOptions;
use crate::lesson::{Lesson, Position, Spelling};

pub(super) fn lesson(
    teacher: &dyn Vlm,
    sample: &Sample,
    images: &[Image],
    options: &TeachOptions,
) -> Result<Lesson, Error> {
    let prompt = |sample: &Sample| sample.prompt_with(images.to_vec());
    let mut lesson = Lesson { model: teacher.name().to_owned(), ..Lesson::default() };
    if !options.observes {
        // Shown the options, a small model gives a letter and no reasons.
        let (mut request, mut plain) = (sample.clone(), options.generate.clone());
        request.question = format!("{}\n{}", sample.question, options.instruction);
        request.options.clear();
        plain.top_logprobs = None;
        lesson.reasoning = teacher.generate(&prompt(&request)?, &plain)?.text.trim().to_owned();
        let reasoned = lesson.added_to(sample).with_reasoning().expect("the sample has a lesson");
        lesson.take_reply(&teacher.generate(&prompt(&reasoned)?, &options.generate)?);
    } else if sample.kind() == Kind::SingleChoice {
        let scores = teacher.score_options(&prompt(sample)?)?;
        lesson.reasoning = in_words(&scores.observations, images);
        lesson.take_choice(&scores, options.generate.top_logprobs);
    } else {
        let answer = teacher.generate(&prompt(sample)?, &options.generate)?;
        lesson.reasoning = in_words(&answer.observations, images);
        lesson.take_reply(&answer);
    }
    if lesson.answer.is_empty() {
        Err(Error::other("the teacher gave no answer"))
    } else {
        Ok(lesson)
    }
}

impl Lesson {
    fn take_reply(&mut self, answer: &Answer) {
        self.answer = answer.text.trim().to_owned();
        self.cut_short = answer.finish != Finish::Complete;
        self.tokens = answer.logprobs.iter().map(Position::from).collect();
    }

    /// As a model would have written it, with the options' probabilities as those of their letters.
    fn take_choice(&mut self, scores: &OptionScores, top: Option<usize>) {
        let Some(best) = scores.best() else { return };
        self.answer = format!("Answer: {}", option_letter(best));
        let Some(top) = top.filter(|_| !scores.from_reply) else { return };

        let letter = |index: usize| Spelling::Text(format!(" {}", option_letter(index)));
        let each = scores.probabilities.iter().enumerate().filter(|&(_, &share)| share > 0.0);
        let mut letters = Vec::from_iter(each.map(|(index, share)| (letter(index), share.ln())));
        letters.sort_by(|a, b| b.1.total_cmp(&a.1));
        letters.truncate(top.max(1));
        let certain = |text: &str| {
            let token = Spelling::Text(text.to_owned());
            Position { token: token.clone(), top: vec![(token, 0.0)] }
        };
        self.tokens =
            vec![certain("Answer"), certain(":"), Position { token: letter(best), top: letters }];
    }
}

/// "Seen: 2 × bus (left, middle), night." If the answer rests on some observations, the others are left out.
fn in_words(observations: &[Observation], images: &[Image]) -> String {
    let is_narrowed = observations.iter().any(|seen| seen.cited);
    let mut groups: Vec<Vec<&Observation>> = Vec::new();
    for seen in observations.iter().filter(|seen| seen.cited || !is_narrowed) {
        match groups
            .iter_mut()
            .find(|group| (group[0].kind, &group[0].label) == (seen.kind, &seen.label))
        {
            Some(group) => group.push(seen),
            None => groups.push(vec![seen]),
        }
    }
    let side = |seen: &Observation| {
        Some(match seen.bounds?.side(images.get(seen.image)?.width() as f32) {
            Ordering::Less => "left",
            Ordering::Equal => "middle",
            Ordering::Greater => "right",
        })
    };
    let describe = |group: &Vec<&Observation>| {
        let (label, count) = (&group[0].label, group.len());
        let mut text = match group[0].kind {
            vlm_api::Kind::Condition => label.clone(),
            vlm_api::Kind::Light => format!("{count} × {label} light"),
            _ => format!("{count} × {label}"),
        };
        let is_on = |name: &&str| is_narrowed && group.iter().any(|seen| side(seen) == Some(name));
        let sides = Vec::from_iter(["left", "middle", "right"].into_iter().filter(is_on));
        if !sides.is_empty() {
            text += &format!(" ({})", sides.join(", "));
        }
        text
    };
    match Vec::from_iter(groups.iter().map(describe)).join(", ") {
        list if list.is_empty() => list,
        list => format!("Seen: {list}."),
    }
}
