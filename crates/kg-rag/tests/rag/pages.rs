//! Pages as typesetters and scanners leave them.

use std::process::Command;

use crate::fakes::Folder;
use crate::pdf::{Page, pdf};

const RULE: &str = "Cyclists must carry a white lamp at the front\nand a red lamp at the back after sunset, and\n\
    they must keep both of them clean and working\nwhenever they ride on a public road.";

pub(crate) fn read(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let folder = Folder::with(&[]);
    folder.write(name, bytes);
    let paragraphs = kg_rag::paragraphs(folder.docs().join(name), &[]).unwrap();
    paragraphs
        .into_iter()
        .map(|paragraph| paragraph.text.trim().to_owned())
        .filter(|text| !text.is_empty())
        .collect()
}

fn read_page(page: Page) -> Vec<String> {
    read("a.pdf", pdf(&[page], ""))
}

fn scanned(page: Page) -> Page {
    let folder = Folder::with(&[]);
    folder.write("typed.pdf", pdf(&[page], ""));
    let printed = Command::new("pdftoppm")
        .args(["-r", "200", "-png"])
        .arg(folder.docs().join("typed.pdf"))
        .output();
    Page::scan(&image::load_from_memory(&printed.unwrap().stdout).unwrap().into_luma8())
}

#[test]
fn justified_lines_keep_their_words_in_order() {
    let left = [
        "Riders carrying",
        "passengers must not use",
        "the motorway between",
        "midnight and six",
        "or during any fog",
    ];
    let right = [
        "Lorries transporting",
        "inflammable substances",
        "must never enter a tunnel",
        "without an escort",
    ];
    let column = |page, x, lines: &[&str]| {
        lines.iter().zip(0u8..).fold(page, |page: Page, (line, row)| {
            page.justified(x, 200.0 + 13.0 * f32::from(row), 170.0, line)
        })
    };
    let page = column(column(Page::default(), 100.0, &left), 300.0, &right);
    assert_eq!(read_page(page), [left.join(" "), right.join(" ")]);
}

#[test]
fn text_is_read_in_its_own_direction_whether_typed_or_scanned() {
    for quarters in 1..4 {
        let page = || Page::default().text(150.0, 350.0, RULE).turned(quarters);
        assert_eq!(read_page(page()), [RULE.replace('\n', " ")], "typed, {quarters}");
        assert_eq!(read_page(scanned(page())), [RULE.replace('\n', " ")], "scanned, {quarters}");
    }
}

#[test]
fn a_page_is_recognised_where_its_layer_is_a_stamp_or_garbled() {
    let stamp = "Scanned with an application on a telephone, whose makers would like you to buy the full version";
    let stamped = scanned(Page::default().text(60.0, 200.0, RULE)).text(40.0, 700.0, stamp);
    assert_eq!(read_page(stamped), [&RULE.replace('\n', " "), stamp]);
    assert_eq!(read_page(Page::default().garbled(60.0, 200.0, RULE)), [RULE.replace('\n', " ")]);

    let german = "Radfahrer haben vorne eine Lampe zu tragen, sobald es dunkel wird.";
    assert_eq!(read_page(Page::default().text(60.0, 200.0, german)), [german]);
}

#[test]
fn overprinted_lines_come_once_and_a_compound_keeps_its_hyphens() {
    let page = Page::default().text(60.0, 200.0, RULE).text(60.4, 200.0, RULE);
    assert_eq!(read_page(page), [RULE.replace('\n', " ")]);
    let broken = "A pedes-\ntrian has the right-of-\nway over any U-\nturn, with give-\nand-take.";
    assert_eq!(
        read_page(Page::default().text(60.0, 200.0, broken)),
        ["A pedestrian has the right-of-way over any U-turn, with give-and-take."]
    );
}

#[test]
fn a_cell_that_no_rule_divides_belongs_to_all_its_rows() {
    let mut page = Page::default()
        .text(60.0, 200.0, "Vehicle")
        .text(60.0, 230.0, "Lorry")
        .text(60.0, 260.0, "Car");
    for (y, [road, limit]) in [200.0, 220.0, 240.0, 260.0].into_iter().zip([
        ["Road", "Limit"],
        ["Town", "40"],
        ["Motorway", "80"],
        ["Motorway", "130"],
    ]) {
        page = page.text(200.0, y, road).text(290.0, y, limit);
    }
    page = [186.0, 206.0, 246.0, 266.0]
        .into_iter()
        .fold(page, |page, y| page.rule([50.0, y], [340.0, y]));
    page = [50.0, 190.0, 280.0, 340.0]
        .into_iter()
        .fold(page, |page, x| page.rule([x, 186.0], [x, 266.0]));
    assert_eq!(
        read_page(page.rule([190.0, 226.0], [340.0, 226.0]))[1..],
        [
            "Vehicle: Lorry; Road: Town; Limit: 40",
            "Vehicle: Lorry; Road: Motorway; Limit: 80",
            "Vehicle: Car; Road: Motorway; Limit: 130"
        ]
    );
}

#[test]
fn a_pdf_that_forbids_copying_is_refused_with_the_remedy() {
    // The key of an empty password under these permissions, as Algorithms 2 and 4 of ISO 32000 give it.
    let (owner, user) =
        ("00".repeat(32), "2870ac0fe3023c04985e8127a3bb23ccb464e59861f75ac15604fe6b7b0338e9");
    let locked = format!(
        "/ID [<01> <01>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -64 /O <{owner}> /U <{user}> >>"
    );
    let folder = Folder::with(&[]);
    folder.write("a.pdf", pdf(&[Page::default()], &locked));
    let message = kg_rag::paragraphs(folder.docs().join("a.pdf"), &[]).unwrap_err().to_string();
    assert!(message.contains("forbids copying") && message.contains("ask for a copy"), "{message}");
}
