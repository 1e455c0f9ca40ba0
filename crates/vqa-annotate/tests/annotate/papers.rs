use std::io::{Cursor, Write};

use vqa_annotate::Material;

use crate::pdf::{Page, pdf};
use crate::*;

/// Each question as one line, and the problems.
fn parse(name: &str, contents: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    let material = Material::open(&[folder.path()], false).unwrap();
    let line = |sample: &Sample| {
        format!(
            "{} {} = {}{}",
            sample.question,
            sample.options.join("|"),
            sample.answers.concat(),
            " +picture".repeat(sample.images.len())
        )
    };
    (material.paper_samples().iter().map(line).collect(), material.problems().to_vec())
}

const BOTH: [&str; 2] = [
    "What does red mean? Stop|Go at 30. Then stop|Wait = A",
    "Who may cross? A child|A dog|Nobody = AB",
];

#[test]
fn papers_as_people_type_them_give_the_same_samples() {
    let papers = [
        "Theory test\n\n1. What does red mean?\nA. Stop\nB. Go at 30. Then stop\nC. Wait\n\n2. Who may cross?\nA. A child\nB. A dog\nC. Nobody\n\nAnswer key\n1. A\n2. A, B\n",
        "\u{feff}Q1: What does\r\nred mean?\r\n a) Stop\r\n b) Go at 30. Then stop\r\n c) Wait\r\nAnswer: a\r\nRed always does.\r\n\r\n\r\nQuestion 2 Who may cross?\r\n a) A child\r\n b) A dog\r\n c) Nobody\r\nCorrect answers: b and a",
        "1) What does red mean? (A) Stop (B) Go at 30. Then stop (C) Wait 2) Who may cross? (A) A child (B) A dog (C) Nobody\nANSWERS: 1-A; 2-A/B",
        "1. What does red mean?\n*A. Stop\nB. Go at 30. Then stop\nC. Wait\n\nSecond part\n\n1. Who may cross?\n*A. A child\n*B. A dog\nC. Nobody",
        "1. What does red mean?\nA. Stop\nB. Go at 30. Then stop\nC. Wait\nKey\n1 A - it is the law\n\n1. Who may cross?\nA. A child\nB. A dog\nC. Nobody\nKey\n1 A & B",
    ];
    for paper in papers {
        assert_eq!(parse("paper.txt", paper), (BOTH.map(String::from).into(), vec![]), "{paper}");
    }
    let markdown = "# Test\n\n**1.** What does red mean?\n\n- A. Stop\n- B. Go at 30. Then stop\n- C. Wait\n\n## 2. Who may cross?\n\n- A. A child\n- B. A dog\n- C. Nobody\n\n## Answers\n\n| No. | Answer |\n|--|--|\n| 1 | A |\n| 2 | A, B |\n";
    assert_eq!(parse("paper.md", markdown), (BOTH.map(String::from).into(), vec![]));
}

#[test]
fn a_word_paper_may_leave_its_numbering_to_word() {
    let item = |level: usize, text: &str| {
        format!(
            r#"<w:p><w:pPr><w:numPr><w:ilvl w:val="{level}"/></w:numPr></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"#
        )
    };
    let questions = [
        ["What does red mean?", "Stop", "Go at 30. Then stop", "Wait"],
        ["Who may cross?", "A child", "A dog", "Nobody"],
    ];
    let items: String = questions
        .iter()
        .flat_map(|texts| texts.iter().enumerate().map(|(index, text)| item(index.min(1), text)))
        .collect();
    let body = format!(
        "<w:document><w:body>{items}<w:p><w:r><w:t>Answers</w:t></w:r></w:p>{}{}</w:body></w:document>",
        item(0, "A"),
        item(0, "A, B")
    );
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("word/document.xml", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(body.as_bytes()).unwrap();
    assert_eq!(
        parse("paper.docx", archive.finish().unwrap().into_inner()),
        (BOTH.map(String::from).into(), vec![])
    );
}

#[test]
fn a_pdf_keeps_its_pictures_and_names_the_page_of_what_cannot_be_read() {
    let disc = image::RgbImage::from_fn(24, 24, |x, y| {
        if (x as i32 - 12).pow(2) + (y as i32 - 12).pow(2) < 121 { [200, 0, 0] } else { [255; 3] }
            .into()
    });
    let pages = [
        Page::default()
            .text(72.0, 100.0, "1. What does this sign mean?")
            .figure(90.0, 115.0, &disc)
            .text(72.0, 200.0, "A. Stop\nB. Go")
            .text(72.0, 260.0, "2. Who may cross?\nA. A child\nB. Nobody"),
        Page::default()
            .text(72.0, 100.0, "3. Which is missing?\nA. First\nC. Third")
            .text(72.0, 170.0, "4. Is it keyed?\nA. Yes\nB. No")
            .text(72.0, 240.0, "5. Is it there?\nA. Here\nB. There"),
        Page::default().heading(72.0, 100.0, "Answer key").text(
            72.0,
            130.0,
            "1. A\n2. B\n3. A\n5. D\n9. A",
        ),
    ];
    let (samples, problems) = parse("paper.pdf", pdf(&pages, ""));
    assert_eq!(
        samples,
        ["What does this sign mean? Stop|Go = A +picture", "Who may cross? A child|Nobody = B"]
    );
    let expected = [
        "page 2: question 3: ",
        "page 2: question 4: there is no answer",
        "page 2: question 5: an answer is not",
        "page 3: the key answers question 9",
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:?}");
    problems
        .iter()
        .zip(expected)
        .for_each(|(problem, words)| assert_says(problem, &["paper.pdf", words]));
}

#[test]
fn a_rule_book_with_numbered_rules_is_no_paper() {
    assert_eq!(
        parse(
            "rules.txt",
            "1. You must\n(a) stop\n(b) look\n\n2. You must not\n(a) park\n(b) wait"
        ),
        (vec![], vec![])
    );
}

#[test]
fn a_chinese_paper_has_its_own_labels() {
    let expected =
        ["红灯亮时应当怎样做？ 停车|加速 = A", "雾天应当开什么灯？ 近光灯|雾灯|不开灯 = AB"];
    for paper in [
        "1、红灯亮时应当怎样做？\nA、停车\nB、加速\n答案：A\n2、雾天应当开什么灯？\nA、近光灯\nB、雾灯\nC、不开灯\n答案：AB\n",
        "1．红灯亮时应当怎样做？\nA.停车 B.加速\n【答案】A\n\n第2题：雾天应当开什么灯？\n（A）近光灯（B）雾灯（C）不开灯\n正确答案：A、B\n",
    ] {
        assert_eq!(
            parse("paper.txt", paper),
            (expected.map(String::from).into(), vec![]),
            "{paper}"
        );
    }
}
