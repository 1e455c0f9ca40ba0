//! An approximation of SPICE: F1 over scene tuples that rules find, where SPICE has a parser.

mod extract;
mod lexicon;

use rustc_hash::FxHashMap;

use crate::corpus::{Texts, Word};
use crate::tables::WordNet;
use crate::{Error, Item, Series, ptb_tokens, rouge};
use extract::{Tuple, extract};
use lexicon::{BREAK, Lexicon};

pub(crate) fn describe(has_wordnet: bool) -> String {
    let lexicon = if has_wordnet { "with WordNet 3.0" } else { "without WordNet" };
    format!(
        "extractor: phrase rules 1, {lexicon}; its agreement with SPICE is unmeasured, and \
         published SPICE scores are not comparable"
    )
}

pub(crate) fn spice_approx(items: &[Item], wordnet: Option<&WordNet>) -> Result<Series, Error> {
    let texts = Texts::new(items, clauses);
    let corpus = texts.split(str::split_whitespace);
    let lexicon = Lexicon::new(corpus.vocabulary.spellings(), wordnet)?;
    Ok(corpus.series(|pair| {
        let candidate = tuples([&pair.candidate[..]], &lexicon);
        let reference = tuples(pair.references.iter().map(|words| &words[..]), &lexicon);
        // Several tuples may be synonyms of one, which must not count more than once.
        let common = matched(&candidate, &reference, &lexicon)
            .min(matched(&reference, &candidate, &lexicon));
        rouge::f1(common, candidate.len(), reference.len())
    }))
}

/// PTB tokens, with a mark wherever punctuation ends a clause.
fn clauses(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace);
    let marked = words.flat_map(|word| {
        let ends_clause =
            word.trim_end().ends_with(['.', '!', '?', ';', ':']) || word.ends_with('\n');
        [word, if ends_clause { BREAK } else { "" }, " "]
    });
    ptb_tokens(&marked.collect::<String>())
}

/// The distinct tuples of all the texts.
fn tuples<'a>(texts: impl IntoIterator<Item = &'a [Word]>, lexicon: &Lexicon) -> Vec<Tuple> {
    let mut tuples: Vec<_> = texts.into_iter().flat_map(|words| extract(words, lexicon)).collect();
    tuples.sort_unstable();
    tuples.dedup();
    tuples
}

/// How many of `tuples` are among `others`, give or take synonyms.
fn matched(tuples: &[Tuple], others: &[Tuple], lexicon: &Lexicon) -> usize {
    let by_object: FxHashMap<_, _> =
        others.chunk_by(|a, b| a[0] == b[0]).map(|group| (group[0][0], group)).collect();
    let is_matched = |tuple: &&Tuple| {
        let alike = |other: &Tuple| {
            other.len() == tuple.len()
                && tuple.iter().zip(other).all(|(&a, b)| lexicon.synonyms(a).contains(b))
        };
        let groups = lexicon.synonyms(tuple[0]).iter().filter_map(|object| by_object.get(object));
        others.binary_search(tuple).is_ok() || groups.copied().flatten().any(alike)
    };
    tuples.iter().filter(is_matched).count()
}
