use kg_rag::{Index, Mode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fakes::{Folder, RULES, add, names, search, search_by, texts};

const SENTENCE: &str = "Leave two metres when you pass a cyclist.";

#[test]
fn spans_are_bytes_of_the_file_with_a_mark_and_any_line_ending() {
    for (mark, ending) in [("", "\n"), ("\u{FEFF}", "\n"), ("\u{FEFF}", "\r\n"), ("", "\r")] {
        let file = format!("{mark}{}", RULES.replace("Town", "Töwn").replace('\n', ending));
        let found = search_by(
            &Folder::with(&[("rules.md", &file)]).indexed(),
            "pass a cyclist",
            Mode::Graph,
            8,
        );
        let [passage] = &found.passages[..] else { panic!("{found:?}") };
        assert_eq!(
            (&file[passage.start..passage.end], passage.text.as_str()),
            (SENTENCE, SENTENCE)
        );
        assert_eq!(passage.heading, "Töwn rules > Article 1. Overtaking");
    }
}

#[test]
fn spans_are_bytes_of_a_utf16_file() {
    let encode = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let file = encode(&format!("\u{FEFF}🚲 é\n\n{RULES}"));
    let folder = Folder::with(&[]);
    folder.write("rules.md", &file);
    let passage = &search_by(&folder.indexed(), "pass a cyclist", Mode::Graph, 8).passages[0];
    assert_eq!(passage.text, SENTENCE);
    assert_eq!(file[passage.start..passage.end], encode(SENTENCE));
}

#[test]
fn plain_text_has_headings_wrapped_lines_and_lists() {
    let text = "Section 1 Bridges\nA lorry must not cross the old bridge when it weighs\nover 3 tonnes.\n\n\
                Do not\n- fish from the parapet\n- dive into the river\n";
    let index = Folder::with(&[("RULES.TXT", text)]).indexed();
    let found = search_by(&index, "lorry tonnes", Mode::Bm25, 300);
    assert_eq!(
        texts(&found),
        ["A lorry must not cross the old bridge when it weighs\nover 3 tonnes."]
    );
    assert_eq!(found.passages[0].heading, "Section 1 Bridges");
    assert_eq!(
        texts(&search_by(&index, "dive", Mode::Bm25, 300)),
        ["- dive into the river", "Do not"]
    );
}

#[test]
fn a_figure_takes_its_caption_from_below_or_from_its_description() {
    let text = "![A white arrow on blue](../one-way.png)\n\n# Other\n\nNothing of note.";
    let index = Folder::with(&[("town/rules.md", RULES), ("town/more.md", text)]).indexed();
    let figure = |question| search(&index, question).figures.remove(0);
    let (round, arrow) = (figure("round sign"), figure("white arrow"));
    assert_eq!(
        (&*round.path, &*round.caption),
        ("town/signs/no overtaking.png", "Round sign that forbids overtaking")
    );
    assert_eq!((&*arrow.path, &*arrow.caption), ("one-way.png", "A white arrow on blue"));
}

#[test]
fn markup_and_front_matter_are_not_searched_but_text_in_html_is() {
    let text = "---\nauthor: zebra\n---\n\nSee [the guide](https://example.org/zebra).\n\n\
                <div class=\"zebra\"><!-- zebra -->\nMind the pelican.\n</div>\n";
    let index = Folder::with(&[("a.md", text)]).indexed();
    assert!(search_by(&index, "zebra", Mode::Bm25, 300).passages.is_empty());
    assert!(texts(&search_by(&index, "pelican", Mode::Bm25, 300))[0].contains("Mind the pelican."));
}

#[test]
fn model_markers_chinese_and_text_without_entities_are_searchable() {
    let files = [
        ("markers.md", "The token <|endoftext|> ends nothing at a roundabout."),
        ("chinese.md", "# 规则\n\n人行横道：车辆必须减速。"),
        ("figures.txt", "It is 42."),
    ];
    let index = Folder::with(&files).indexed();
    assert_eq!(search(&index, "<|endoftext|> roundabout").passages[0].text, files[0].1);
    assert_eq!(search(&index, "42").passages[0].text, files[2].1);
    assert_eq!(search(&index, "人行横道").entities[0], "人行横道");
}

#[test]
fn a_long_section_makes_overlapping_chunks_and_a_long_sentence_is_cut() {
    let text = "Keep clear of the tram rails in wet weather. ".repeat(250)
        + "\n\n"
        + &"gravel ".repeat(500);
    let index = Folder::with(&[("long.txt", &text)]).indexed();
    // 2,750 words, in chunks of 900 that advance by about 825.
    assert_eq!(index.documents().unwrap()[0].chunks, 4);
    assert!(texts(&search_by(&index, "gravel", Mode::Bm25, 80))[0].starts_with("gravel gravel"));
}

#[test]
fn bad_files_are_named_and_the_rest_go_on() {
    let folder = Folder::with(&[
        ("empty.md", " \n"),
        ("manual.rtf", "{}"),
        ("sign.png", ""),
        (".hidden.md", RULES),
        ("rules.md", RULES),
    ]);
    folder.write("latin.txt", b"Stop.\nCaf\xE9.");
    std::fs::File::create(folder.docs().join("huge.txt")).unwrap().set_len(65 << 20).unwrap();
    let mut index = Index::in_memory().unwrap();
    let report = add(&mut index, &folder.docs());

    let messages: Vec<String> =
        report.failed.iter().chain(&report.skipped).map(ToString::to_string).collect();
    let expected = [
        "empty.md: it holds no text",
        "huge.txt: it is too large",
        "latin.txt: line 2 is not UTF-8",
        "manual.rtf: it is not a Markdown",
    ];
    assert_eq!(messages.len(), expected.len(), "{messages:?}");
    for (message, expected) in messages.iter().zip(expected) {
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(names(&index), ["rules.md"]);
}

fn jumble() -> impl Strategy<Value = String> {
    let pieces = vec![
        "road ",
        "Road ",
        "The road is very wet today. ",
        "é",
        "路",
        "。",
        "\u{A0}",
        "\n",
        "\r\n",
        "\r",
        "\n\n",
        "\t",
        "# ",
        "* ",
        "  + ",
        "1. ",
        "> ",
        "**",
        "`",
        "```",
        "|",
        "| a | b |\n|-|-|\n",
        "![",
        "[",
        "](x.md#y)",
        "&amp;",
        "\\",
        "<p>",
        "<!--",
        "---",
        "[^1]",
        ": ",
    ];
    prop::collection::vec(prop::sample::select(pieces), 1..60).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_quoted_exactly_and_within_the_budget(text in jumble(), budget in 1..60usize) {
        let index = Folder::with(&[("a.md", &text), ("a.txt", &text)]).indexed();
        for &mode in Mode::ALL {
            let found = search_by(&index, "wet road", mode, budget);
            for passage in &found.passages {
                prop_assert_eq!(&text[passage.start..passage.end], &passage.text);
            }
            prop_assert!(texts(&found).join(" ").split_whitespace().count() <= budget);
        }
    }
}
