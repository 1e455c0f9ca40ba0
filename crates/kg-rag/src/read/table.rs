//! A table in any format: cells that may span rows and columns, under a head of one row or several.

use super::Kind;
use super::draft::{Draft, Paragraph};
use crate::words;

/// A column's name is repeated in every row, so a very long one is left out. So is a very long merged cell.
pub(super) const MAX_COLUMN_NAME_BYTES: usize = 200;
const MAX_REPEATED_BYTES: usize = 600;
/// Cells span only within so many columns, which keeps a table's text in proportion to its file.
const MAX_COLUMNS: usize = 64;
const MAX_HEAD_ROWS: usize = 4;
/// A longer row is running text that a table lays out.
const MAX_ROW_WORDS: usize = 60;
const MAX_TITLE_WORDS: usize = 20;
pub(super) const MAX_LABEL_WORDS: usize = 4;
/// Below every real heading.
const ROW_LEVEL: usize = 10;

pub(super) struct Cell {
    pub paragraphs: Vec<Paragraph>,
    pub columns: usize,
    /// How many rows it reaches over. Those below have no cell in its place.
    pub rows: usize,
    /// Whether it is the lower part of the cell above, as Word and ruled pages have it.
    pub continues: bool,
    pub is_header: bool,
}

impl Default for Cell {
    fn default() -> Self {
        Self { paragraphs: Vec::new(), columns: 1, rows: 1, continues: false, is_header: false }
    }
}

/// Cells on a grid, where a merged one fills several places.
struct Grid {
    cells: Vec<Cell>,
    texts: Vec<String>,
    /// The row in which each cell starts.
    tops: Vec<usize>,
    places: Vec<Vec<usize>>,
}

/// The index of the empty cell that fills gaps.
const GAP: usize = 0;

impl Grid {
    fn new(rows: Vec<Vec<Cell>>) -> Self {
        let (mut cells, mut tops) = (vec![Cell::default()], vec![0]);
        let mut places: Vec<Vec<usize>> = Vec::new();
        for (number, row) in rows.into_iter().enumerate() {
            let above =
                places.last().map_or(&[][..], |above| &above[..above.len().min(MAX_COLUMNS)]);
            let reaching =
                above.iter().map(|&cell| (number - tops[cell] < cells[cell].rows).then_some(cell));
            let reaching: Vec<Option<usize>> =
                reaching.map(|cell| cell.filter(|&cell| cell != GAP)).collect();
            let mut placed = Vec::new();
            for cell in row {
                while let Some(&Some(cell)) = reaching.get(placed.len()) {
                    placed.push(cell);
                }
                let width = cell.columns.min(MAX_COLUMNS.saturating_sub(placed.len())).max(1);
                let index = match above.get(placed.len()) {
                    Some(&upper) if cell.continues && upper != GAP => {
                        cells[upper].paragraphs.extend(cell.paragraphs);
                        upper
                    }
                    _ => {
                        cells.push(cell);
                        tops.push(number);
                        cells.len() - 1
                    }
                };
                placed.resize(placed.len() + width, index);
            }
            placed.extend(reaching.iter().skip(placed.len()).map(|cell| cell.unwrap_or(GAP)));
            placed
                .truncate(placed.iter().rposition(|&cell| cell != GAP).map_or(0, |last| last + 1));
            places.push(placed);
        }
        let texts = cells.iter().map(|cell| text_of(&cell.paragraphs)).collect();
        Self { cells, texts, tops, places }
    }

    /// The row's cells, each once.
    fn distinct(&self, row: usize) -> Vec<usize> {
        let mut cells = self.places[row].clone();
        cells.dedup();
        cells
    }

    /// What a cell says in this row.
    fn text(&self, cell: usize, row: usize) -> &str {
        let text = &self.texts[cell];
        if self.tops[cell] == row || text.len() <= MAX_REPEATED_BYTES { text } else { "" }
    }

    fn filled(&self, row: usize) -> Vec<usize> {
        let mut cells = self.distinct(row);
        cells.retain(|&cell| !self.text(cell, row).is_empty());
        cells
    }

    fn is_illustrated(&self, row: usize) -> bool {
        let mut paragraphs = self.places[row].iter().flat_map(|&cell| &self.cells[cell].paragraphs);
        paragraphs.any(|part| !part.pictures.is_empty())
    }

    fn is_marked_as_head(&self, row: usize) -> bool {
        self.filled(row).iter().all(|&cell| self.cells[cell].is_header)
    }

    fn names_columns(&self, row: usize) -> bool {
        let is_name = |&cell: &usize| {
            let text = &self.texts[cell];
            !text.starts_with(|c: char| c.is_numeric() || "£€$".contains(c))
                // Under a title, a row of sentences is no head.
                && (row == 0 || words::count(text) <= MAX_LABEL_WORDS)
        };
        row + 1 < self.places.len()
            && !self.is_illustrated(row)
            && (self.is_marked_as_head(row) || self.filled(row).iter().all(is_name))
    }

    /// Whether a row of the head has groups of columns, which the next row names one by one.
    fn head_goes_on(&self, row: usize) -> bool {
        let (upper, next) = (&self.places[row], row + 1);
        let Some(lower) = self.places.get(next).filter(|_| next + 1 < self.places.len()) else {
            return false;
        };
        let divides = upper.windows(2).zip(lower.windows(2)).any(|(upper, lower)| {
            upper[0] == upper[1] && lower[0] != lower[1] && !self.texts[upper[0]].is_empty()
        });
        let has_no_own_name = lower
            .first()
            .is_some_and(|&first| self.tops[first] < next || self.texts[first].is_empty());
        !self.filled(next).is_empty()
            && (self.is_marked_as_head(next)
                || divides && (has_no_own_name || self.names_columns(next)))
    }

    /// The name of each column, from all the rows of the head.
    fn column_names(&self, head: std::ops::RangeInclusive<usize>) -> Vec<String> {
        let rows = &self.places[head];
        let name = |column: usize| {
            let mut cells: Vec<usize> =
                rows.iter().filter_map(|row| row.get(column).copied()).collect();
            cells.dedup();
            words::tidy(&cells.iter().map(|&cell| &*self.texts[cell]).collect::<Vec<_>>().join(" "))
        };
        (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(name).collect()
    }

    /// The text in each column. A cell is repeated under each further name that it spans.
    fn values(&self, row: usize, names: &[String]) -> Vec<String> {
        let places = &self.places[row];
        let value = |(column, &cell): (usize, &usize)| {
            let is_repeat = column > 0 && places[column - 1] == cell;
            let is_named = names.get(column).is_some_and(|name| {
                !name.is_empty() && names.get(column.wrapping_sub(1)) != Some(name)
            });
            if is_repeat && !is_named { String::new() } else { self.text(cell, row).to_owned() }
        };
        places.iter().enumerate().map(value).collect()
    }

    /// The paragraphs of each cell. One that began in an earlier row gives its text again.
    fn take(&mut self, row: usize) -> Vec<Vec<Paragraph>> {
        let mut cells = self.places[row].clone();
        cells.dedup();
        let take = |cell: usize| match std::mem::take(&mut self.cells[cell].paragraphs) {
            own if self.tops[cell] == row || !own.is_empty() => own,
            _ => vec![Paragraph::new(Kind::Text { depth: 0 }, self.text(cell, row))],
        };
        cells.into_iter().map(take).collect()
    }
}

pub(super) fn write(rows: Vec<Vec<Cell>>, draft: &mut Draft) {
    let mut grid = Grid::new(rows);
    let mut cut_row = std::mem::take(&mut draft.last_row);
    let (mut names, mut may_head, mut head_start) = (Vec::new(), true, None);
    for row in 0..grid.places.len() {
        let texts: Vec<String> =
            grid.distinct(row).iter().map(|&cell| grid.text(cell, row).to_owned()).collect();
        let filled = grid.filled(row);
        let is_long = words::count(&texts.join(" ")) > MAX_ROW_WORDS;
        // A corner may be empty, and all the other columns in one group.
        let is_group = filled.len() == 1 && texts[0].is_empty() && grid.head_goes_on(row);
        let is_illustrated = grid.is_illustrated(row);
        if is_illustrated {
            let (mut cells, cut_row) = (grid.take(row), std::mem::take(&mut cut_row));
            if texts[0].is_empty() && cut_row.len() == cells.len() {
                take_labels(&mut cells, cut_row);
            }
            illustrated_row(cells, draft);
            may_head = false;
        } else if head_start.is_some()
            || may_head && !is_long && (filled.len() > 1 || is_group) && grid.names_columns(row)
        {
            let start = *head_start.get_or_insert(row);
            if row + 1 - start == MAX_HEAD_ROWS
                || !grid.head_goes_on(row)
                || grid.is_illustrated(row + 1)
            {
                names = grid.column_names(start..=row);
                let mut shown = names.clone();
                shown.dedup();
                draft.row(Kind::TableHead, &shown, &[]);
                (may_head, head_start) = (false, None);
            }
        } else if filled.iter().all(|&cell| grid.tops[cell] < row) {
            // It only goes on with the cells above.
        } else if filled.len() < 2 || is_long {
            grid.take(row).into_iter().flatten().for_each(|paragraph| draft.add(paragraph));
            may_head &= !is_long && row < MAX_HEAD_ROWS;
        } else {
            draft.row(Kind::TableRow, &grid.values(row, &names), &names);
            may_head = false;
        }
        if row + 1 == grid.places.len() && draft.page.is_some() && !is_illustrated {
            draft.last_row = texts;
        }
        draft.end_row();
    }
}

/// A picture beside text is a sign and its rule, so the row becomes a section under its caption.
fn illustrated_row(mut cells: Vec<Vec<Paragraph>>, draft: &mut Draft) {
    let pictured = cells.iter().position(|cell| cell.iter().any(|part| !part.pictures.is_empty()));
    cells[..=pictured.unwrap_or(0)].rotate_right(1);
    let title =
        cells.iter().map(|cell| text_of(cell)).find(|text| text.contains(char::is_alphabetic));
    if let Some(title) = title.filter(|title| words::count(title) <= MAX_TITLE_WORDS) {
        draft.add(Paragraph::new(Kind::Heading { level: ROW_LEVEL }, title));
    }
    for mut paragraph in cells.into_iter().flatten() {
        paragraph.demote();
        draft.add(paragraph);
    }
    draft.end_section(ROW_LEVEL);
}

/// Gives a figure the label that a page break has parted from it.
fn take_labels(row: &mut [Vec<Paragraph>], labels: Vec<String>) {
    for (cell, label) in row.iter_mut().zip(labels) {
        let figure = cell.first_mut().filter(|paragraph| !paragraph.pictures.is_empty());
        if let Some(figure) = figure.filter(|_| words::count(&label) <= MAX_LABEL_WORDS) {
            figure.text = format!("{label} {}", figure.text);
        }
    }
}

fn text_of(paragraphs: &[Paragraph]) -> String {
    words::tidy(&paragraphs.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(" "))
}

/// Sorts the paragraphs of a marked-up document into tables and running text.
#[derive(Default)]
pub(super) struct Tables {
    pub draft: Draft,
    /// A table inside another is part of the outer one's cell.
    depth: usize,
    rows: Vec<Vec<Cell>>,
}

impl Tables {
    pub(super) fn add(&mut self, paragraph: Paragraph) {
        match self.rows.last_mut().and_then(|row| row.last_mut()) {
            _ if paragraph.is_empty() => {}
            Some(cell) => cell.paragraphs.push(paragraph),
            None => self.draft.add(paragraph),
        }
    }

    pub(super) fn open_table(&mut self) {
        self.depth += 1;
    }

    pub(super) fn open_row(&mut self) {
        if self.depth == 1 {
            self.rows.push(Vec::new());
        }
    }

    pub(super) fn open_cell(&mut self, cell: Cell) {
        if let Some(row) = self.rows.last_mut().filter(|_| self.depth == 1) {
            row.push(cell);
        }
    }

    /// The open cell, unless it is of an inner table.
    pub(super) fn cell(&mut self) -> Option<&mut Cell> {
        self.rows.last_mut().filter(|_| self.depth == 1)?.last_mut()
    }

    pub(super) fn close_table(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        if self.depth == 0 {
            write(std::mem::take(&mut self.rows), &mut self.draft);
        }
    }
}
