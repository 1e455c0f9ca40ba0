//! Writes small PDFs for the tests.

/// A page's drawing commands. Places are in points from the top left corner of an A4 sheet.
#[derive(Default)]
pub(crate) struct Page(String);

const HEIGHT: f32 = 842.0;

impl Page {
    fn in_font(mut self, font: &str, size: f32, x: f32, y: f32, text: &str) -> Self {
        self.0 += &format!("BT /{font} {size} Tf {x} {} Td ({text}) Tj ET\n", HEIGHT - y);
        self
    }

    /// Lines of text, one below another.
    pub(crate) fn text(self, x: f32, y: f32, text: &str) -> Self {
        let lines = text.lines().zip(0u8..);
        lines.fold(self, |page, (line, row)| {
            page.in_font("Plain", 11.0, x, y + 13.0 * f32::from(row), line)
        })
    }

    /// A line whose words are spread to fill a width. The font's letters are all 6.6 points wide.
    pub(crate) fn justified(self, x: f32, y: f32, width: f32, line: &str) -> Self {
        let words: Vec<&str> = line.split(' ').collect();
        let gap = (width - 6.6 * words.concat().len() as f32) / (words.len() - 1) as f32;
        let placed = words.iter().fold((self, x), |(page, x), word| {
            (page.in_font("Even", 11.0, x, y, word), x + 6.6 * word.len() as f32 + gap)
        });
        placed.0
    }

    /// Text in a font whose codes claim to be other letters than it draws.
    pub(crate) fn garbled(self, x: f32, y: f32, text: &str) -> Self {
        text.lines().zip(0u8..).fold(self, |page, (line, row)| {
            page.in_font("Garbled", 11.0, x, y + 14.0 * f32::from(row), line)
        })
    }

    /// All that is on the page, turned about its centre.
    pub(crate) fn turned(self, quarters: usize) -> Self {
        let matrix = ["1 0 0 1", "0 1 -1 0", "-1 0 0 -1", "0 -1 1 0"][quarters];
        Self(format!("q 1 0 0 1 297 421 cm {matrix} 0 0 cm 1 0 0 1 -297 -421 cm {} Q\n", self.0))
    }

    pub(crate) fn heading(self, x: f32, y: f32, text: &str) -> Self {
        self.in_font("Bold", 16.0, x, y, text)
    }

    pub(crate) fn rule(mut self, from: [f32; 2], to: [f32; 2]) -> Self {
        self.0 += &format!("{} {} m {} {} l S\n", from[0], HEIGHT - from[1], to[0], HEIGHT - to[1]);
        self
    }

    /// A picture of 60 points a side, drawn as a square for each pixel.
    pub(crate) fn figure(mut self, x: f32, y: f32, picture: &image::RgbImage) -> Self {
        let side = 60.0 / picture.width() as f32;
        for (column, row, pixel) in
            picture.enumerate_pixels().filter(|(.., pixel)| pixel.0 != [255; 3])
        {
            let [red, green, blue] = pixel.0.map(|channel| f32::from(channel) / 255.0);
            let (left, bottom) = (x + side * column as f32, HEIGHT - y - side * (row + 1) as f32);
            self.0 += &format!("q {red} {green} {blue} rg {left} {bottom} {side} {side} re f Q\n");
        }
        self
    }

    /// A grey picture that fills the page, as a scanner makes.
    pub(crate) fn scan(picture: &image::GrayImage) -> Self {
        let pixels: String = picture.iter().map(|pixel| format!("{pixel:02x}")).collect();
        let (width, height) = picture.dimensions();
        Self(format!(
            "q 595 0 0 842 0 0 cm BI /W {width} /H {height} /BPC 8 /CS /G /F /AHx ID {pixels}> EI Q\n"
        ))
    }
}

/// `trailer` holds further entries of the file's trailer.
pub(crate) fn pdf(pages: &[Page], trailer: &str) -> Vec<u8> {
    let font = |name| format!("<< /Type /Font /Subtype /Type1 /BaseFont /{name} >>");
    let garbled =
        font("Times-Roman").replace(">>", &format!("/ToUnicode {} 0 R >>", 3 + 2 * pages.len()));
    let [plain, bold, even] = ["Helvetica", "Helvetica-Bold", "Courier"].map(font);
    let fonts = format!("/Font << /Plain {plain} /Bold {bold} /Even {even} /Garbled {garbled} >>");
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 3 + 2 * page)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!(
            "<< /Type /Pages /Count {} /Kids [{kids}] /MediaBox [0 0 595 842] /Resources << {fonts} >> >>",
            pages.len()
        ),
    ];
    for Page(commands) in pages {
        objects
            .push(format!("<< /Type /Page /Parent 2 0 R /Contents {} 0 R >>", objects.len() + 2));
        objects.push(format!("<< /Length {} >>\nstream\n{commands}\nendstream", commands.len()));
    }
    let map = "1 begincodespacerange <00> <ff> endcodespacerange 1 beginbfrange <61> <7a> <0044> endbfrange";
    objects.push(format!("<< /Length {} >>\nstream\n{map}\nendstream", map.len()));
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(&objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (size, start) = (objects.len() + 1, file.len());
    format!("{file}xref\n0 {size}\n{table}trailer\n<< /Size {size} /Root 1 0 R {trailer} >>\nstartxref\n{start}\n%%EOF\n").into_bytes()
}
