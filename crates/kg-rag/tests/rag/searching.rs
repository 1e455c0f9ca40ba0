use kg_rag::{Index, Mode, Query, SearchOptions};

use crate::fakes::{BagOfWords, Folder, RULES, search, search_by, texts};

fn rules() -> Index {
    Folder::with(&[("rules.md", RULES)]).indexed()
}

#[test]
fn every_mode_puts_the_evidence_first() {
    for &mode in Mode::ALL {
        let found = search_by(&rules(), "When may I use fog lamps?", mode, 40);
        assert!(found.passages[0].text.starts_with("Use fog lamps only"), "{mode}: {found:?}");
        assert!(found.passages.is_sorted_by(|a, b| a.score >= b.score), "{mode}");
        assert_eq!(mode.name().parse::<Mode>().unwrap(), mode);
    }
}

#[test]
fn nothing_is_found_for_an_unrelated_question_or_in_an_empty_index() {
    for &mode in Mode::ALL {
        for question in ["How do I bake sourdough bread?", "", "\"*(OR"] {
            assert_eq!(
                search_by(&rules(), question, mode, 300),
                Default::default(),
                "{mode}: {question}"
            );
        }
        assert_eq!(search_by(&Index::in_memory().unwrap(), "fog", mode, 300), Default::default());
    }
}

#[test]
fn an_item_comes_with_its_lead_in_and_a_row_with_its_head() {
    let found = search_by(&rules(), "fire hydrant", Mode::Graph, 11);
    assert_eq!(texts(&found), ["* in front of a fire hydrant", "You **must not** park"]);
    let found = search_by(&rules(), "coach", Mode::Bm25, 300);
    assert_eq!(texts(&found), ["| Coach | 80 km/h |", "| Vehicle | Limit |"]);
}

#[test]
fn a_cross_reference_leads_to_text_that_shares_no_word_with_the_question() {
    let cites_definition = |mode| {
        texts(&search_by(&rules(), "fog lamps", mode, 20)).concat().contains("one hundred metres")
    };
    assert!(cites_definition(Mode::Graph));
    assert!(!cites_definition(Mode::Bm25));
}

#[test]
fn a_section_is_found_by_its_label() {
    assert!(
        search(&rules(), "What does article 3 say?").passages[0]
            .heading
            .ends_with("Article 3. Fog")
    );
}

#[test]
fn each_option_brings_its_own_evidence() {
    let mut query = Query::new("Which is right?");
    query.options =
        vec!["Fog lamps in poor visibility".into(), "Two metres to pass a cyclist".into()];
    let mut options = SearchOptions::default();
    options.budget = 20;
    let found = rules().search(&query, &BagOfWords::default(), &options).unwrap();
    let text = texts(&found).concat();
    assert!(text.contains("fog lamps") && text.contains("cyclist"), "{text}");
}

#[test]
fn spellings_of_an_entity_are_one_node() {
    let text =
        "Stop at a Level Crossing. It is the law of the land.\n\nNever wait on level-crossings.";
    let found = search(&Folder::with(&[("a.md", text)]).indexed(), "level crossing");
    let crossings: Vec<_> =
        found.entities.iter().filter(|entity| entity.contains("crossing")).collect();
    assert_eq!(crossings, ["level crossing"]);
}

#[test]
fn the_papers_mode_returns_whole_chunks_and_their_entities() {
    let found = search_by(&rules(), "fire hydrant", Mode::Paper, 300);
    let start = RULES.find("You **must not**").unwrap();
    assert_eq!(found.passages[0].text, RULES[start..RULES.find("\n\n## Article 3").unwrap()]);
    assert_eq!(found.entities[0], "fire hydrant");
    assert!(found.passages.len() <= 3 && found.entities.len() <= 5);
}
