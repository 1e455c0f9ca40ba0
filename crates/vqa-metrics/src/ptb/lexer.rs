//! Runs all the grammar's rules at once: the longest match wins, and of equals the first rule.

use std::cell::RefCell;
use std::sync::{LazyLock, OnceLock};

use regex::Regex;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

use super::grammar::{self, Action, Rule};

/// How far past a match to look for a longer one. Any run without spaces might yet turn out to be
/// an address, so without a limit long runs would take quadratic time.
const MAX_LOOKAHEAD: usize = 1024;

const INFALLIBLE: &str = "the automaton has no quit bytes and never gives up";

static LEXER: LazyLock<Lexer> = LazyLock::new(Lexer::new);

thread_local! {
    static STATES: RefCell<Cache> = RefCell::new(LEXER.automaton.create_cache());
}

/// Passes on each token that starts before `end`. What follows `end` is only context.
pub(super) fn scan(text: &str, end: usize, mut on_token: impl FnMut(Action, &str)) {
    let lexer = &*LEXER;
    STATES.with_borrow_mut(|states| {
        let mut at = 0;
        while at < end {
            let rest = &text[at..];
            let Some((rule, length)) = lexer.longest_match(states, rest) else {
                at += rest.ceil_char_boundary(1);
                continue;
            };
            let token = lexer.without_context(rule, &rest[..length]);
            on_token(lexer.rules[rule].action, token);
            at += token.len();
        }
    });
}

struct Lexer {
    rules: Vec<Rule>,
    automaton: DFA,
    /// For each rule with context, a pattern that captures its token. Few texts need any.
    splitters: Vec<OnceLock<Regex>>,
}

impl Lexer {
    fn new() -> Self {
        let rules = grammar::rules();
        let patterns: Vec<_> =
            rules.iter().map(|rule| format!("(?:{})(?:{})", rule.token, rule.context)).collect();
        let automaton = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).cache_capacity(16 << 20))
            .build_many(&patterns)
            .expect("the grammar is valid");
        Self { splitters: vec![OnceLock::new(); rules.len()], rules, automaton }
    }

    /// The winning rule and the length of its match, context included.
    fn longest_match(&self, states: &mut Cache, text: &str) -> Option<(usize, usize)> {
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let mut state = self.automaton.start_state(states, &anchored).expect(INFALLIBLE);
        let mut best = None;
        // The automaton reports a match one byte late.
        for (length, byte) in text.bytes().chain([b'\n']).enumerate() {
            state = self.automaton.next_state(states, state, byte).expect(INFALLIBLE);
            if state.is_match() {
                let rules = (0..self.automaton.match_len(states, state))
                    .map(|index| self.automaton.match_pattern(states, state, index).as_usize());
                best = rules.min().map(|rule| (rule, length));
            } else if state.is_dead() || length > best.map_or(0, |(_, end)| end) + MAX_LOOKAHEAD {
                break;
            }
        }
        best
    }

    fn without_context<'a>(&self, rule: usize, matched: &'a str) -> &'a str {
        let Rule { token, context, .. } = &self.rules[rule];
        if context.is_empty() {
            return matched;
        }
        let splitter = self.splitters[rule].get_or_init(|| {
            Regex::new(&format!("^({token})(?:{context})$")).expect("the grammar is valid")
        });
        let token = splitter.captures(matched).and_then(|groups| groups.get(1));
        token.map_or(matched, |token| token.as_str())
    }
}
