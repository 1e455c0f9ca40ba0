//! A document is known by its source, leaves only when that is deleted, and brings nothing from outside.

use std::fs;

use kg_rag::{Error, Index};

use crate::fakes::{BagOfWords, Folder, RULES, add, names, search};
use crate::figures::sign;

const FERRIES: &str = "Leave the car in gear on the deck of a ferry.";
const FORDS: &str = "Test the brakes after a ford.";

fn problems(report: &kg_rag::Report) -> String {
    report.problems().collect::<Vec<_>>().join("\n")
}

#[test]
fn a_folder_that_looks_unmounted_changes_nothing() {
    for emptied in ["", "share"] {
        let folder =
            Folder::with(&[("a.md", RULES), ("share/b.md", FERRIES), ("share/deep/c.md", FORDS)]);
        let (mut index, emptied) = (folder.indexed(), folder.docs().join(emptied));
        fs::remove_dir_all(&emptied).and_then(|()| fs::create_dir(&emptied)).unwrap();
        let report = add(&mut index, &folder.docs());
        assert!(
            report.removed.is_empty() && problems(&report).contains("not mounted"),
            "{report:?}"
        );
        assert_eq!(names(&index).len(), 3);
    }
}

#[test]
fn a_deleted_subfolder_and_the_only_file_of_one_are_removed() {
    let folder = Folder::with(&[
        ("a.md", RULES),
        ("one/b.md", FERRIES),
        ("two/c.md", FORDS),
        ("two/d.md", FORDS),
    ]);
    let mut index = folder.indexed();
    fs::remove_file(folder.docs().join("one/b.md")).unwrap();
    fs::remove_dir_all(folder.docs().join("two")).unwrap();
    assert_eq!(problems(&add(&mut index, &folder.docs())), "");
    assert_eq!(names(&index), ["a.md"]);
}

#[test]
fn a_changed_file_that_cannot_be_read_keeps_its_earlier_text() {
    let folder = Folder::with(&[("a.txt", FERRIES)]);
    let mut index = folder.indexed();
    folder.write("a.txt", b"half a copy \xFF");
    assert!(problems(&add(&mut index, &folder.docs())).contains("keeps its earlier text"));
    assert_eq!(search(&index, "ferry deck").passages[0].text, FERRIES);
}

#[test]
fn a_name_that_is_taken_never_replaces_another_document() {
    let folder =
        Folder::with(&[("uk/rules.md", FERRIES), ("de/rules.md", FORDS), ("at/rules.md", FORDS)]);
    let mut index = Index::in_memory().unwrap();
    add(&mut index, &folder.docs().join("uk"));
    fs::rename(folder.docs().join("uk"), folder.docs().join("gb")).unwrap();
    assert!(
        problems(&add(&mut index, &folder.docs().join("de"))).contains("moved or gone: rules.md")
    );
    add(&mut index, &folder.docs().join("at"));
    assert_eq!(names(&index), ["at/rules.md", "de/rules.md", "rules.md"]);
    assert_eq!(search(&index, "ferry deck").passages[0].document, "rules.md");
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_utf_8_stay_apart() {
    use std::os::unix::ffi::OsStrExt;
    let folder = Folder::with(&[]);
    for (name, text) in [(b"r\xE9.md", FERRIES), (b"r\xE8.md", FORDS)] {
        fs::write(folder.docs().join(std::ffi::OsStr::from_bytes(name)), text).unwrap();
    }
    let mut index = folder.indexed();
    assert_eq!(add(&mut index, &folder.docs()).unchanged, [r"r\xE8.md", r"r\xE9.md"]);
    assert!(index.check().unwrap().is_empty());
}

#[test]
fn a_moved_folder_loses_what_was_deleted_from_it_or_says_so() {
    let files = [("old/a.md", RULES), ("old/b.md", FERRIES), ("old/c.md", FORDS)];
    for (deleted, left) in
        [(&["c.md"][..], &["a.md", "b.md"][..]), (&["b.md", "c.md"], &["a.md", "b.md", "c.md"])]
    {
        let (folder, mut index) = (Folder::with(&files), Index::in_memory().unwrap());
        let [old, new] = ["old", "new"].map(|name| folder.docs().join(name));
        add(&mut index, &old);
        fs::rename(old, &new).unwrap();
        deleted.iter().for_each(|name| fs::remove_file(new.join(name)).unwrap());
        let report = add(&mut index, &new);
        assert_eq!(names(&index), left);
        assert_eq!(problems(&report).contains("moved or gone: b.md, c.md"), left.len() == 3);
    }
}

#[test]
fn nothing_of_a_removed_or_replaced_text_stays_in_the_file() {
    let secret: String =
        (0..60).map(|number| format!("The zanzibar gate {number} opens at dawn.\n\n")).collect();
    for is_removed in [true, false] {
        let folder = Folder::with(&[("a.md", RULES), ("b.md", &secret), ("c.md", FERRIES)]);
        let mut index = folder.indexed_on_disk();
        let is_stored =
            || fs::read(folder.index_file()).unwrap().windows(8).any(|bytes| bytes == b"zanzibar");
        assert!(is_stored());
        if is_removed {
            index.remove(["b.md"]).unwrap();
        } else {
            folder.write("b.md", FORDS);
            add(&mut index, &folder.docs());
        }
        assert!(!is_stored());
    }
}

#[cfg(unix)]
#[test]
fn no_link_leads_out_of_what_was_added() {
    use std::os::unix::fs::symlink;
    let folder = Folder::with(&[
        ("private/diary.md", FERRIES),
        ("public/inner/own.md", "![Own](../own.png)"),
    ]);
    let [private, public] = ["private", "public"].map(|name| folder.docs().join(name));
    for picture in [private.join("photo.png"), public.join("own.png")] {
        sign(1).save(picture).unwrap();
    }
    let encoded = private.join("photo.png").to_str().unwrap().replace('/', "%2F");
    folder.write(
        "public/a.md",
        format!("![Up](../private/photo.png)\n\n![Whole]({encoded})\n\n![Linked](link.png)"),
    );
    for (target, link) in [("photo.png", "link.png"), ("diary.md", "link.md"), ("", "folder")] {
        symlink(private.join(target), public.join(link)).unwrap();
    }

    let mut index = Index::open_or_create(folder.index_file()).unwrap();
    let stored = || {
        let connection = rusqlite::Connection::open(folder.index_file()).unwrap();
        connection
            .query_row("SELECT count(jpeg) FROM figures", [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    assert_eq!(add(&mut index, &public).problems().count(), 5);
    assert_eq!((names(&index), stored()), (vec!["a.md".into(), "inner/own.md".into()], 1));
    assert!(index.check().unwrap().is_empty());
    index.add([&public, &private], &BagOfWords::default(), &mut |_| {}).unwrap();
    assert_eq!(stored(), 4);
}

#[test]
fn an_embedder_is_known_by_its_identity_and_not_its_name() {
    struct Named(&'static str, &'static str);
    impl vlm_api::Embedder for Named {
        fn name(&self) -> &str {
            self.0
        }
        fn identity(&self) -> vlm_api::Identity {
            vlm_api::Identity::default().with("weights", self.1)
        }
        fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, vlm_api::Error> {
            BagOfWords::default().embed(texts)
        }
    }
    let mut index = Index::in_memory().unwrap();
    index.add_text("a", FERRIES, &Named("folder", "first")).unwrap();
    assert!(matches!(
        index.add_text("b", FORDS, &Named("folder", "second")),
        Err(Error::OtherEmbedder { .. })
    ));
    index.add_text("b", FORDS, &Named("moved", "first")).unwrap();
    assert_eq!(index.embedder().unwrap().unwrap(), "moved");
}
