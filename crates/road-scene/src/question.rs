//! Reads what a question names: a thing, and the side, colour and other words that narrow it down.

use phrasebook::Tokens;
use serde::Deserialize;

use crate::SceneConfig;
use crate::config::Thing;
use crate::scene::Side;

/// What a question wants. The configuration has examples of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Intent {
    Presence,
    Count,
    Place,
    Light,
    Appearance,
    Go,
    Manoeuvre,
    Conduct,
    Offence,
    Unknowable,
    Sign,
    Rules,
    Other,
    /// Only of a clip.
    When,
    /// By its place among the configuration's.
    #[serde(skip)]
    Condition(usize),
}

impl Intent {
    /// Whether the answer could give leave or report an offence, so that the model never writes it.
    pub(crate) fn is_about_conduct(self) -> bool {
        matches!(self, Self::Go | Self::Manoeuvre | Self::Conduct | Self::Offence)
    }

    /// As the configuration names it.
    pub(crate) fn name(self, config: &SceneConfig) -> String {
        match self {
            Self::Condition(number) => {
                config.conditions.keys().nth(number).cloned().unwrap_or_default()
            }
            _ => format!("{self:?}").to_lowercase(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Question<'a> {
    pub text: String,
    pub tokens: Tokens,
    /// What it is about: one thing, or several that are joined by "or".
    pub subjects: Vec<&'a Thing>,
    /// The things that it names besides.
    pub landmarks: Vec<&'a Thing>,
    /// The words after its first "the" that name no known thing.
    pub stranger: Vec<String>,
    pub sides: Vec<Side>,
    pub colours: Vec<String>,
    /// The words that are none of the above, and no filler.
    pub rest: Vec<String>,
    pub wants_nearest: bool,
    pub is_polar: bool,
    pub is_negated: bool,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    Filler,
    Number,
    Negation,
    Nearest,
    Side(Side),
    Colour,
    Thing(&'a Thing),
    Rest,
}

impl<'a> Question<'a> {
    pub(crate) fn new(text: &str, config: &'a SceneConfig) -> Self {
        let (tokens, words) =
            (Tokens::new(&text.replace("'s ", " ").replace("’s ", " ")), &config.words);
        let mut question = Self {
            text: text.trim().to_owned(),
            is_polar: words.polar.start(&tokens),
            ..Self::default()
        };
        let (mut rest, mut follows_or, mut follows_the) = (&tokens.0[..], false, false);
        while !rest.is_empty() {
            let (length, role) = role_at_start(rest, config);
            let (phrase, after) = rest.split_at(length);
            match role {
                Role::Filler | Role::Number => {}
                Role::Negation => question.is_negated = true,
                Role::Nearest => question.wants_nearest = true,
                Role::Side(side) => question.sides.push(side),
                Role::Colour => question.colours.push(phrase.join(" ")),
                Role::Thing(thing) => {
                    question.is_negated |= words.negations.length_at_start(phrase) == Some(length);
                    question.name(thing, follows_or);
                }
                Role::Rest => {
                    if follows_the
                        && question.subjects.is_empty()
                        && question.stranger.len() == question.rest.len()
                    {
                        question.stranger.push(phrase.join(" "));
                    }
                    question.rest.push(phrase.join(" "));
                }
            }
            let is_article = words.definite.length_at_start(phrase).is_some();
            follows_the = is_article
                || (follows_the && matches!(role, Role::Colour | Role::Nearest | Role::Rest));
            follows_or = words.or.length_at_start(phrase).is_some()
                || (follows_or && matches!(role, Role::Filler));
            rest = after;
        }
        question.sides.dedup();
        Self { tokens, ..question }
    }

    fn name(&mut self, thing: &'a Thing, follows_or: bool) {
        match self.subjects[..] {
            [] => self.subjects.push(thing),
            _ if self.subjects.iter().any(|subject| subject.name == thing.name) => {}
            _ if follows_or => self.subjects.push(thing),
            // "Anyone on foot" is about pedestrians.
            [broad]
                if thing.labels.len() < broad.labels.len()
                    && thing.labels.iter().all(|label| broad.labels.contains(label))
                    && !broad.checked =>
            {
                self.subjects[0] = thing;
            }
            _ => self.landmarks.push(thing),
        }
    }

    /// The one side that it names.
    pub(crate) fn side(&self) -> Option<Side> {
        if let [side] = self.sides[..] { Some(side) } else { None }
    }

    /// Whether it says more of its subject than boxes and a colour can settle.
    pub(crate) fn is_qualified(&self) -> bool {
        !self.rest.is_empty() || !self.landmarks.is_empty()
    }
}

/// The longest phrase at the start of `tokens`, and of equals the last in this list.
fn role_at_start<'a>(tokens: &[String], config: &'a SceneConfig) -> (usize, Role<'a>) {
    let words = &config.words;
    let mut lists = vec![
        (&words.filler, Role::Filler),
        (&words.negations, Role::Negation),
        (&words.nearest, Role::Nearest),
    ];
    lists.extend(
        [&words.at_most, &words.at_least, &words.more_than, &words.fewer_than]
            .map(|bound| (bound, Role::Number)),
    );
    lists.extend(Side::ALL.map(|side| (&config.side(side).words, Role::Side(side))));
    lists.extend(
        config
            .things
            .values()
            .filter(|thing| !thing.labels.is_empty())
            .map(|thing| (&thing.words, Role::Thing(thing))),
    );
    lists.extend(words.colours.iter().map(|colour| (colour, Role::Colour)));
    lists.push((&words.not_things, Role::Rest));
    let found = lists
        .into_iter()
        .filter_map(|(phrases, role)| Some((phrases.length_at_start(tokens)?, role)));
    found.max_by_key(|&(length, _)| length).unwrap_or_else(|| match &tokens[0] {
        word if words.numbers.contains(word) || word.parse::<usize>().is_ok() => (1, Role::Number),
        _ => (1, Role::Rest),
    })
}
