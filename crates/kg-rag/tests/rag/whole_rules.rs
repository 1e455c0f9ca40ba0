//! A match comes with all that it would be misread without.

use kg_rag::Index;

use crate::fakes::{BagOfWords, Folder, add, names, search, texts};

fn best_rule(document: &str, question: &str) -> String {
    search(&Folder::with(&[("a.md", document)]).indexed(), question).rules[0].text.clone()
}

#[test]
fn an_item_has_its_lead_in_and_what_follows_the_list() {
    let document = "# Stopping\n\nYou must not stop on\n\n* a causeway\n* a slipway\n\nexcept when told to by a warden.\n\nGulls are common.\n";
    assert_eq!(
        best_rule(document, "May I stop on a slipway?"),
        "You must not stop on\n- a causeway\n- a slipway\nexcept when told to by a warden."
    );
}

#[test]
fn an_exception_in_a_later_paragraph_is_found_though_it_shares_no_word() {
    let document = "# One\n\nNever sound a horn near the harbour.\n\nThis does not apply during fog.\n\nGulls are common.\n";
    let found = search(
        &Folder::with(&[("a.md", document)]).indexed(),
        "May I sound a horn near the harbour?",
    );
    assert_eq!(
        found.rules[0].text,
        "Never sound a horn near the harbour.\nThis does not apply during fog."
    );
    assert!(texts(&found).concat().contains("during fog"));
}

#[test]
fn a_cell_has_its_row_column_unit_and_footnote() {
    let document = "# Limits\n\n| Vehicle | Villages | Causeways |\n| --- | --- | --- |\n| | mph (km/h) | mph (km/h) |\n\
        | Vans | 25 (40) | 55 (88) |\n| Tractors | 15 (24) | 35 (56)† |\n\n† Half of that with a plough.\n";
    assert_eq!(
        best_rule(document, "Limits for vans in villages?"),
        "Vans – Villages: 25 mph (40 km/h)"
    );
    let rule = best_rule(document, "Limits for tractors on causeways?");
    assert!(
        rule.starts_with("Tractors – Causeways: 35 mph (56") && rule.ends_with("with a plough."),
        "{rule}"
    );
}

#[test]
fn a_row_that_the_question_does_not_name_comes_after_the_first() {
    let document = "# Limits\n\n| Vehicle | Villages | Causeways |\n| --- | --- | --- |\n\
        | Vans and other light goods carriers | 25 | 55 |\n| Tractors | 15 | 35 |\n";
    let found = search(&Folder::with(&[("limits.md", document)]).indexed(), "Limits on causeways?");
    let with_tractors = found.rules.iter().find(|rule| rule.text.contains("Tractors")).unwrap();
    assert_eq!(
        with_tractors.text,
        "Vans and other light goods carriers – Causeways: 55\nTractors – Causeways: 35"
    );
}

#[test]
fn text_from_memory_is_replaced_by_name_and_outlasts_an_update_of_the_files() {
    let (folder, embedder) =
        (Folder::with(&[("file.md", "Gulls are common.")]), BagOfWords::default());
    let mut index = folder.indexed_on_disk();
    index.add_text("notice", "The ferry leaves at noon.", &embedder).unwrap();
    index.add_text("notice", "The ferry leaves at dusk.", &embedder).unwrap();
    assert!(
        index.add_text("file.md", "Terns.", &embedder).unwrap_err().to_string().contains("file.md")
    );
    add(&mut index, &folder.docs());

    let index = Index::open(folder.index_file()).unwrap();
    assert_eq!(names(&index), ["file.md", "notice"]);
    assert_eq!(texts(&search(&index, "When does the ferry leave?")), ["The ferry leaves at dusk."]);
    assert!(index.check().unwrap().is_empty());
}
