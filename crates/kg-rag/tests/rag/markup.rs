//! Tables, numbering and hidden text, in each format that has them.

use kg_rag::Index;

use crate::fakes::{Folder, RULES, add, search};
use crate::figures::{png, sign};
use crate::formats::{best, indexed, zipped};
use crate::pages::read;

fn run(text: &str) -> String {
    format!("<w:r><w:t>{text}</w:t></w:r>")
}

fn paragraph(properties: &str, text: &str) -> String {
    format!("<w:p><w:pPr>{properties}</w:pPr>{}</w:p>", run(text))
}

fn docx(body: &[String], numbering: &str, styles: &str) -> Vec<u8> {
    let parts = [
        ("word/document.xml", &*body.concat()),
        ("word/numbering.xml", numbering),
        ("word/styles.xml", styles),
    ];
    zipped(&parts.map(|(name, text)| (name, text.as_bytes())))
}

#[test]
fn merged_cells_reach_all_their_rows_and_columns() {
    let html = "<table><tr><td colspan=4>Limits<tr><td rowspan=2>Vehicle<td rowspan=2>Road<td colspan=2>Limit<tr><td>Dry<td>Wet\
        <tr><td rowspan=2>Car<td>Town<td colspan=2>50<tr><td>Motorway<td>130<td>110</table>";
    let (start, more, wide) =
        ("<w:vMerge w:val='restart'/>", "<w:vMerge/>", "<w:gridSpan w:val='2'/>");
    let rows: [&[(&str, &str)]; 5] = [
        &[("<w:gridSpan w:val='4'/>", "Limits")],
        &[(start, "Vehicle"), (start, "Road"), (wide, "Limit")],
        &[(more, ""), (more, ""), ("", "Dry"), ("", "Wet")],
        &[(start, "Car"), ("", "Town"), (wide, "50")],
        &[(more, ""), ("", "Motorway"), ("", "130"), ("", "110")],
    ];
    let cell = |(merge, text): &(&str, &str)| {
        format!("<w:tc><w:tcPr>{merge}</w:tcPr>{}</w:tc>", paragraph("", text))
    };
    let rows = rows.map(|row| format!("<w:tr>{}</w:tr>", String::from_iter(row.iter().map(cell))));
    let word = docx(&[format!("<w:tbl>{}</w:tbl>", rows.concat())], "", "");
    for (name, bytes) in [("a.html", html.as_bytes()), ("a.md", html.as_bytes()), ("a.docx", &word)]
    {
        assert_eq!(
            read(name, bytes),
            [
                "Limits",
                "Vehicle; Road; Limit Dry; Limit Wet",
                "Vehicle: Car; Road: Town; Limit Dry: 50; Limit Wet: 50",
                "Vehicle: Car; Road: Motorway; Limit Dry: 130; Limit Wet: 110",
            ],
            "{name}"
        );
    }
}

#[test]
fn words_own_numbers_are_cited() {
    let level = |depth, start, format, text| {
        format!(
            "<w:lvl w:ilvl='{depth}'><w:start w:val='{start}'/><w:numFmt w:val='{format}'/><w:lvlText w:val='{text}'/></w:lvl>"
        )
    };
    let levels = [
        level(0, 4, "upperRoman", "Chapter %1"),
        level(1, 12, "decimal", "Article %2"),
        level(2, 1, "lowerLetter", "(%3)"),
    ];
    let numbering = format!(
        "<w:abstractNum w:abstractNumId='7'>{}</w:abstractNum><w:num w:numId='3'><w:abstractNumId w:val='7'/></w:num>",
        levels.concat()
    );
    let list = |depth| format!("<w:numPr><w:ilvl w:val='{depth}'/><w:numId w:val='3'/></w:numPr>");
    let styles =
        format!("<w:style w:styleId='Top'><w:name w:val='heading 1'/>{}</w:style>", list(0));
    let body = [
        paragraph("<w:pStyle w:val='Top'/>", "Parking"),
        paragraph(&list(1), "A driver must not park on a bridge."),
        format!(
            "<w:p><w:pPr>{}<w:rPr><w:del/></w:rPr></w:pPr><w:del>{}</w:del></w:p>",
            list(1),
            run("Repealed.")
        ),
        paragraph(&list(1), "A driver must not park within:"),
        paragraph(&list(2), "ten metres of a junction;"),
        paragraph(&list(2), "five metres of a hydrant."),
    ];
    let index = indexed("law.docx", docx(&body, &numbering, &styles));
    let found = best(&index, "hydrant");
    assert_eq!(found.heading, "Chapter IV Parking > Article 13");
    assert!(found.text.ends_with("(b) five metres of a hydrant."), "{}", found.text);
    assert_eq!(
        search(&index, "What does article 12 say?").passages[0].text,
        "A driver must not park on a bridge."
    );
}

#[test]
fn chapters_and_articles_are_headings_and_their_items_are_not() {
    let chinese = "第一章　停车\n第一条　驾驶人不得有下列行为：\n（一）在桥上倒车；\n（二）在隧道里掉头\n第十二条　加油站前后不得停车。\n";
    let html: String = chinese.lines().map(|line| format!("<p>{line}")).collect();
    for (name, text) in
        [("a.txt", chinese), ("b.txt", &chinese.replace('\n', "\r\n\r\n")), ("a.html", &html)]
    {
        let index = indexed(name, text);
        assert_eq!(best(&index, "隧道").heading, "第一章 停车 > 第一条", "{name}");
        assert_eq!(search(&index, "第12条").passages[0].text, "加油站前后不得停车。", "{name}");
    }
    let french = "CHAPITRE II\nVitesse\n\nArt. 4. - La vitesse est limitée dans le brouillard.\n\nArticle 4 ne vaut pas pour les trams.\n";
    assert_eq!(best(&indexed("a.txt", french), "trams").heading, "CHAPITRE II Vitesse > Art. 4");
}

#[test]
fn only_what_a_reader_sees_is_read() {
    let seen = "The limit is 30 on 100² metres; never overtake.";
    let html = "<style>@media print { p { display: none } } .old, #x { color: red; display : none }</style>\
        <p>The limit is <del>50</del> <ins>30</ins> on 100<sup>2</sup> metres<span class=old> or so</span>; never over&shy;take.\
        <div style='DISPLAY:none'>Draft</div><ol type=a start=2><li>Stop</ol>";
    assert_eq!(read("a.html", html), [seen, "b. Stop"]);

    let markdown =
        "The limit is ~~50~~ <s>40</s> 30 on 100<sup>2</sup> metres; never over&shy;take.";
    assert_eq!(best(&indexed("a.md", markdown), "overtake").prose, seen);

    let styled =
        |style: &str, text: &str| format!("<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>");
    let boxed =
        format!("<w:r><w:txbxContent>{}</w:txbxContent></w:r>", paragraph("", "Never reverse."));
    let runs = [
        run("The limit is "),
        styled("<w:strike/>", "50"),
        run("30 on 100"),
        styled("<w:vertAlign w:val='superscript'/>", "2"),
        boxed,
        styled("<w:vanish/>", "draft"),
        format!("<w:moveFrom>{}</w:moveFrom>", run("Moved.")),
        run(" metres; never over\u{ad}take."),
    ];
    assert_eq!(
        read("a.docx", docx(&[format!("<w:p>{}</w:p>", runs.concat())], "", "")),
        [seen, "Never reverse."]
    );
}

#[test]
fn files_that_went_into_no_document_are_named() {
    let folder = Folder::with(&[
        ("rules.md", RULES),
        ("signs.md", "![Geese](geese.png)"),
        ("fines.xlsx", "."),
        ("page.heic", "."),
    ]);
    folder.write("geese.png", png(&sign(1)));
    let report = add(&mut Index::in_memory().unwrap(), &folder.docs());
    let [pictures, others] = &report.unused[..] else { panic!("{report:?}") };
    assert!(
        pictures.contains("page.heic")
            && !pictures.contains("geese")
            && others.contains("fines.xlsx"),
        "{report:?}"
    );
}
