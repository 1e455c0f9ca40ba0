use std::io::{Cursor, Write};
use std::process::Command;

use kg_rag::{Index, Mode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vlm_api::Passage;

use crate::fakes::{Folder, RULES, add, names, search, search_by, texts};
use crate::figures::{photo_of, png, recognise, sign};
use crate::pdf::{Page, pdf};

pub(crate) fn indexed(name: &str, bytes: impl AsRef<[u8]>) -> Index {
    let folder = Folder::with(&[]);
    folder.write(name, bytes);
    let mut index = Index::in_memory().unwrap();
    let report = add(&mut index, &folder.docs().join(name));
    assert!(report.failed.is_empty() && report.warnings.is_empty(), "{report:?}");
    index
}

/// The best passage alone.
pub(crate) fn best(index: &Index, words: &str) -> Passage {
    let found = (1..80).map(|budget| search_by(index, words, Mode::Bm25, budget));
    let wanted = search_by(index, words, Mode::Bm25, 300).passages[0].score;
    found.flat_map(|found| found.passages).find(|passage| passage.score == wanted).unwrap()
}

fn lacks(index: &Index, words: &str) -> bool {
    search_by(index, words, Mode::Bm25, 300).passages.is_empty()
}

#[test]
fn columns_are_read_in_turn_whatever_order_they_were_written_in() {
    let left = ["Drivers must give way to any tram that", "is leaving a stop, and wait until the"];
    let right = ["platform is clear of waiting passen-", "gers before they move off again."];
    let mut page = Page::default().heading(50.0, 100.0, "Trams");
    for (y, (left, right)) in [130.0, 143.0].into_iter().zip(left.iter().zip(right)) {
        page = page.text(50.0, y, left).text(310.0, y, right);
    }
    let found = best(&indexed("trams.pdf", pdf(&[page], "")), "tram platform");
    assert_eq!((found.heading.as_str(), found.page), ("Trams", Some(1)));
    assert_eq!(
        found.text,
        "Drivers must give way to any tram that is leaving a stop, and wait until the platform is \
         clear of waiting passengers before they move off again."
    );
}

#[test]
fn citations_name_the_page_and_running_text_is_dropped() {
    let page = |number: usize| {
        let subject = ["fog", "snow", "gales", "floods"][number];
        let page = Page::default().text(50.0, 40.0, "Ministry handbook");
        page.text(50.0, 200.0, &format!("Slow down in {subject}.")).text(
            280.0,
            810.0,
            &format!("Sheet {number}"),
        )
    };
    let index = indexed("weather.pdf", pdf(&[0, 1, 2, 3].map(page), ""));
    assert_eq!(best(&index, "gales").page, Some(3));
    assert!(lacks(&index, "Ministry sheet"));
}

#[test]
fn a_table_keeps_its_rows_with_or_without_rules() {
    let rows = [["Vehicle", "Limit"], ["Tractor", "25 km/h"], ["Coach", "80 km/h"]];
    let cells = || {
        let rows = [200.0, 220.0, 240.0].into_iter().zip(rows);
        rows.fold(Page::default(), |page, (y, [name, limit])| {
            page.text(60.0, y, name).text(260.0, y, limit)
        })
    };
    let level = [186.0, 206.0, 226.0, 246.0]
        .into_iter()
        .fold(cells(), |page, y| page.rule([50.0, y], [400.0, y]));
    for page in [cells(), level.rule([250.0, 186.0], [250.0, 246.0])] {
        let found = search_by(&indexed("limits.pdf", pdf(&[page], "")), "coach", Mode::Bm25, 300);
        assert_eq!(texts(&found), ["Coach | 80 km/h", "Vehicle | Limit"]);
    }
}

#[test]
fn a_drawn_figure_has_its_caption_and_is_found_in_a_photograph() {
    let page = Page::default().figure(100.0, 200.0, &sign(1)).figure(200.0, 200.0, &sign(2));
    let page = page.text(95.0, 275.0, "No horses\nby night").text(195.0, 275.0, "No geese");
    let index = indexed("signs.pdf", pdf(&[Page::default().text(50.0, 200.0, "Signs."), page], ""));
    let figure = recognise(&index, photo_of(&sign(1))).figures.remove(0);
    assert_eq!((figure.caption.as_str(), figure.page), ("No horses by night", Some(2)));
    assert!(
        figure.path.starts_with("signs.pdf#page=2") && index.picture(&figure).unwrap().is_some()
    );
}

#[test]
fn a_scan_is_recognised_in_a_pdf_and_by_itself() {
    let folder = Folder::with(&[]);
    let text =
        "Cyclists must carry a white lamp at the front\nand a red lamp at the back after sunset.";
    folder.write("typed.pdf", pdf(&[Page::default().text(60.0, 200.0, text)], ""));
    let printed = Command::new("pdftoppm")
        .args(["-r", "150", "-png"])
        .arg(folder.docs().join("typed.pdf"))
        .output();
    let picture = printed.unwrap().stdout;
    let scan = Page::scan(&image::load_from_memory(&picture).unwrap().into_luma8());
    for (name, bytes, page) in
        [("scan.pdf", pdf(&[Page::default(), scan], ""), 2), ("scan.png", picture, 1)]
    {
        let found = best(&indexed(name, bytes), "red lamp");
        assert_eq!((found.text, found.page), (text.replace('\n', " "), Some(page)));
    }
}

#[test]
fn a_saved_page_loses_its_navigation_and_keeps_its_tables() {
    let page = "<meta charset=windows-1252><nav>Sitemap</nav><div><header>Login</header></div>\
        <h2>Caf\u{e9} parking</h2><script>tracker()</script><p>You <b>must</b> not park<ul><li>on a bridge</ul>\
        <table><tr><th>Vehicle<th>Limit<tr><td>Coach<td>80 km/h</table><footer>Copyright</footer>";
    let index = indexed("saved.HTML", page.chars().map(|c| c as u8).collect::<Vec<_>>());
    let bridge = best(&index, "bridge");
    assert_eq!(
        (bridge.heading.as_str(), bridge.text.as_str()),
        ("Café parking", "You must not park\non a bridge")
    );
    assert!(best(&index, "coach").text.ends_with("Vehicle | Limit\nCoach | 80 km/h"));
    assert!(lacks(&index, "sitemap login tracker copyright"));
}

pub(crate) fn zipped(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in parts {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_word_document_keeps_its_headings_tables_pictures_and_language() {
    let run = |text: &str| format!("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>");
    let row = |cells: [&str; 2]| {
        format!("<w:tr><w:tc>{}</w:tc><w:tc>{}</w:tc></w:tr>", run(cells[0]), run(cells[1]))
    };
    let body = [
        r#"<w:p><w:pPr><w:pStyle w:val="Top"/></w:pPr><w:r><w:t>Luật</w:t></w:r></w:p>"#.to_owned(),
        "<w:p><w:r><w:rPr><w:b/></w:rPr><w:t>Điều 7. Tốc độ</w:t></w:r></w:p>".to_owned(),
        "<w:p><w:r><w:t>Giảm tốc &amp; nhường </w:t></w:r><w:del><w:delText>deleted</w:delText></w:del><w:r><w:t>đường.</w:t></w:r></w:p>".to_owned(),
        r#"<w:p><w:r><a:blip r:embed="one"/></w:r></w:p>"#.to_owned() + &run("No geese"),
        format!("<w:tbl>{}{}</w:tbl>", row(["Vehicle", "Limit"]), row(["Coach", "80"])),
    ];
    let index = indexed(
        "law.docx",
        zipped(&[
            ("word/document.xml", format!("<w:document>{}</w:document>", body.concat()).as_bytes()),
            (
                "word/styles.xml",
                br#"<w:style w:styleId="Top"><w:name w:val="heading 1"/></w:style>"#,
            ),
            ("word/_rels/document.xml.rels", br#"<Relationship Id="one" Target="media/a.png"/>"#),
            ("word/media/a.png", &png(&sign(2))),
        ]),
    );
    let found = best(&index, "NHƯỜNG");
    assert_eq!(
        (found.heading.as_str(), found.text.as_str()),
        ("Luật > Điều 7. Tốc độ", "Giảm tốc & nhường đường.")
    );
    assert!(best(&index, "coach").text.ends_with("Coach | 80") && lacks(&index, "deleted"));
    assert!(search(&index, "điều 7").passages[0].heading.ends_with("Tốc độ"));
    assert_eq!(recognise(&index, photo_of(&sign(2))).figures[0].caption, "No geese");
}

#[test]
fn encrypted_damaged_textless_and_oversized_files_are_named_and_the_rest_go_on() {
    let key = "00".repeat(32);
    let locked = format!(
        "/ID [<01> <01>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{key}> /U <{key}> >>"
    );
    let files = [
        ("blank.pdf", pdf(&[Page::default()], ""), "holds no text"),
        (
            "bomb.docx",
            zipped(&[("word/document.xml", &vec![b' '; 129 << 20])]),
            "unpacks to over 128 MiB",
        ),
        ("cut.docx", zipped(&[("word/document.xml", b"<a/>")])[..40].to_vec(), "damaged"),
        ("cut.pdf", b"%PDF-1.4\n1 0 obj".to_vec(), "damaged"),
        ("deep.html", "<div>".repeat(100_000).into_bytes(), "nest over 512 deep"),
        ("locked.docx", b"\xD0\xCF\x11\xE0".to_vec(), "encrypted"),
        ("locked.pdf", pdf(&[Page::default().text(50.0, 200.0, "Secret")], &locked), "encrypted"),
    ];
    let folder = Folder::with(&[("rules.md", RULES)]);
    files.iter().for_each(|(name, bytes, _)| folder.write(name, bytes));
    let mut index = Index::in_memory().unwrap();
    let failed = add(&mut index, &folder.docs()).failed;
    assert_eq!(failed.len(), files.len(), "{failed:?}");
    for (message, (name, _, cause)) in failed.iter().map(ToString::to_string).zip(files) {
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
    assert_eq!(names(&index), ["rules.md"]);
}

fn jumble(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..30).prop_map(|pieces| pieces.concat())
}

fn is_read_or_refused_by_name(name: &str, bytes: impl AsRef<[u8]>) -> bool {
    let folder = Folder::with(&[]);
    folder.write(name, bytes);
    kg_rag::paragraphs(folder.docs().join(name), &[folder.docs()])
        .map_or_else(|error| error.to_string().contains(name), |_| true)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_jumble_of_html_is_read(page in jumble(&[
        "<h1>", "</h1>", "<p>", "<ul>", "<ol start=-1>", "<li>", "</ul>", "<table>", "<tr>", "<th>", "<td colspan=99999999>",
        "<td rowspan=0>", "<td rowspan=2 colspan=2>", "<thead>", "<sup>", "</sup>", "<del>", "<ol type=i start=4294967295>", "<style>p{display:none}}{</style>", "Article 1 ", "第一条 ",
        "</table>", "<nav>", "<main>", "<figure>", "<figcaption>", "<img src=a.png alt=é>", "<img src=data:,>", "<br>", "<", "&#0;", "é停 ", "Wet. ",
    ])) {
        prop_assert!(is_read_or_refused_by_name("a.html", page));
    }

    #[test]
    fn any_jumble_of_divisions_and_tables_is_indexed(name in "a\\.(md|txt)", text in jumble(&[
        "Article 1", "第一条", "§ 2.", " ", "　", "\n", "\n\n", "Wet é.", "停；", "（一）", "**", "~~", "&shy;", "# ", "- ", "![a](b)", "<sup>2", "<del>",
        "<table>", "<tr>", "<td rowspan=2>", "<th colspan=2>", "<td>", "</table>", "\u{ad}",
    ])) {
        let result = add(&mut Index::in_memory().unwrap(), &Folder::with(&[(&name, &text)]).docs());
        prop_assert!(result.failed.iter().all(|error| error.to_string().contains("no text")));
    }

    #[test]
    fn any_jumble_of_words_markup_is_read(body in jumble(&[
        "<w:p>", "</w:p>", "<w:r><w:t>é停 Wet.</w:t></w:r>", "<w:p><w:r><w:t>Dry</w:t></w:r></w:p>", "<w:tbl>", "</w:tbl>", "<w:tr>",
        "</w:tr>", "<w:tc>", "</w:tc>", "<w:b/>", "<w:br/>", "<w:tab/>", "<w:pStyle w:val='Heading9'/>", "<w:outlineLvl w:val='255'/>",
        "<w:numPr><w:ilvl w:val='18446744073709551615'/><w:numId w:val='1'/></w:numPr>", "<a:blip r:embed='none'/>", "&#0;",
        "<w:vMerge/>", "<w:gridSpan w:val='18446744073709551615'/>", "<w:gridSpan w:val='0'/>", "<w:gridBefore w:val='2'/>", "<w:tblHeader/>", "<w:del>", "</w:del>",
        "<w:txbxContent>", "</w:txbxContent>", "<w:r><w:t>Article 1 </w:t></w:r>",
    ])) {
        prop_assert!(is_read_or_refused_by_name("a.docx", zipped(&[("word/document.xml", body.as_bytes())])));
    }
}
