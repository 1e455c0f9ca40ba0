use std::sync::atomic::Ordering;

use kg_rag::{Error, Index, Mode};

use crate::fakes::{BagOfWords, Folder, RULES, add, names, search, search_by};

const FERRIES: &str =
    "# Article 4. Ferries\n\nFog Lamps stay off on a ferry. Leave the car in gear on the deck.";

#[test]
fn only_new_and_changed_files_are_indexed_and_deleted_ones_go() {
    let folder = Folder::with(&[("a.md", RULES), ("b.md", FERRIES), ("c.md", FERRIES)]);
    let mut index = folder.indexed();
    let embedder = BagOfWords::default();
    let report =
        index.add([folder.docs()], &embedder, &mut |_| panic!("there is no work")).unwrap();
    assert_eq!((report.unchanged.len(), embedder.embedded.load(Ordering::Relaxed)), (3, 0));

    folder.write("b.md", "Sound the horn at a ford.");
    folder.write("d.md", "Dismount at a footbridge.");
    std::fs::remove_file(folder.docs().join("c.md")).unwrap();
    let report = add(&mut index, &folder.docs());
    assert_eq!(
        [report.unchanged, report.updated, report.removed, report.added],
        [["a.md"], ["b.md"], ["c.md"], ["d.md"]]
    );
    assert!(search(&index, "ferry deck").passages.is_empty());
}

#[test]
fn a_document_that_was_emptied_is_cited_no_more() {
    let folder = Folder::with(&[("a.md", RULES)]);
    let mut index = folder.indexed();
    folder.write("a.md", "");
    assert_eq!(index.check().unwrap(), ["a.md"]);
    assert_eq!(add(&mut index, &folder.docs()).removed, ["a.md"]);
    assert!(names(&index).is_empty());
}

#[test]
fn removing_a_document_is_the_same_as_never_adding_it() {
    let mut index = Folder::with(&[("a.md", FERRIES), ("rules.md", RULES)]).indexed();
    assert_eq!(search(&index, "ferry deck").passages[0].document, "a.md");
    index.remove(["a.md"]).unwrap();
    let never = Folder::with(&[("rules.md", RULES)]).indexed();
    for &mode in Mode::ALL {
        for question in ["fog lamps", "ferry deck", "leave two metres", "article 4"] {
            assert_eq!(
                search_by(&index, question, mode, 60),
                search_by(&never, question, mode, 60)
            );
        }
    }
}

#[test]
fn nothing_is_removed_if_one_name_is_unknown() {
    let folder = Folder::with(&[("a.md", RULES)]);
    let mut index = folder.indexed();
    assert!(
        matches!(index.remove(["a.md", "b.md"]), Err(Error::UnknownDocument { document, .. }) if document == "b.md")
    );
    assert_eq!(names(&index), ["a.md"]);
    index.remove([folder.docs().join("a.md").to_str().unwrap()]).unwrap();
    assert_eq!(index.embedder().unwrap(), None);
}

#[test]
fn files_of_one_name_are_both_kept_and_a_moved_folder_is_recognised() {
    let folder = Folder::with(&[("land/rules.md", RULES), ("sea/rules.md", FERRIES)]);
    let mut index = Index::in_memory().unwrap();
    for path in ["land", "sea", "sea/rules.md", "."] {
        add(&mut index, &folder.docs().join(path));
    }
    assert_eq!(names(&index), ["rules.md", "sea/rules.md"]);

    std::fs::rename(folder.docs().join("land"), folder.docs().join("road")).unwrap();
    assert_eq!(add(&mut index, &folder.docs().join("road")).unchanged, ["rules.md"]);
    assert!(index.check().unwrap().is_empty());
}

#[test]
fn an_update_that_breaks_off_leaves_each_document_whole() {
    let folder = Folder::with(&[("b.md", RULES)]);
    let mut index = folder.indexed_on_disk();
    folder.write("a.md", FERRIES);
    folder.write("b.md", "Sound the horn at a ford.");
    let broken = BagOfWords { fails_on: Some("ford"), ..BagOfWords::default() };
    assert!(matches!(index.add([folder.docs()], &broken, &mut |_| {}), Err(Error::Model(_))));

    let index = Index::open(folder.index_file()).unwrap();
    assert_eq!(index.check().unwrap(), ["b.md"]);
    assert_eq!(names(&index), ["a.md", "b.md"]);
    assert!(search(&index, "fire hydrant").passages[0].text.contains("hydrant"));
}

#[test]
fn a_reader_sees_each_document_as_soon_as_it_is_written() {
    let folder = Folder::with(&[("a.md", FERRIES), ("b.md", RULES)]);
    let mut writer = Index::open_or_create(folder.index_file()).unwrap();
    let reader = Index::open(folder.index_file()).unwrap();
    let mut seen = Vec::new();
    let read =
        &mut |_: kg_rag::Progress| seen.push(!search(&reader, "ferry deck").passages.is_empty());
    writer.add([folder.docs()], &BagOfWords::default(), read).unwrap();
    assert_eq!(seen, [false, true]);
}

#[test]
fn writers_at_once_make_one_sound_index() {
    let folder = Folder::with(&[("a.md", FERRIES), ("b.md", RULES)]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| folder.indexed_on_disk());
        }
    });
    let index = Index::open(folder.index_file()).unwrap();
    assert!(index.check().unwrap().is_empty());
    assert_eq!(search(&index, "fog lamps"), search(&folder.indexed(), "fog lamps"));
}

#[test]
fn sixty_four_threads_and_a_pool_search_whole_documents_while_they_are_updated() {
    use rayon::prelude::*;

    // Enough passages for a search to use rayon itself.
    let filler = "Mind the gap.\n\n".repeat(17_000);
    let version = |number: usize| {
        format!("The ferry deck opens at {number}. The ferry deck closes at {number}.")
    };
    let folder = Folder::with(&[("filler.md", &filler), ("a.md", &version(0))]);
    let (mut writer, reader) =
        (folder.indexed_on_disk(), Index::open(folder.index_file()).unwrap());
    let is_whole = |_| {
        let text = search(&reader, "ferry deck").passages.remove(0).text;
        (0..4).any(|number| text == version(number))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..64).map(|_| scope.spawn(|| (0..4).all(is_whole))).collect();
        let pool = scope.spawn(|| (0..256).into_par_iter().all(is_whole));
        for number in 1..4 {
            folder.write("a.md", version(number));
            add(&mut writer, &folder.docs());
        }
        assert!(threads.into_iter().chain([pool]).all(|thread| thread.join().unwrap()));
    });
    assert_eq!(search(&reader, "ferry deck").passages[0].text, version(3));
}
