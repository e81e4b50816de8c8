//! Text in columns.

/// Rows may differ in length. The last cell of each may be any width, and widens no column.
#[derive(Default)]
pub struct TextTable {
    rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn titled(titles: &[&str]) -> Self {
        Self { rows: vec![titles.iter().map(ToString::to_string).collect()] }
    }

    pub fn push(&mut self, row: Vec<String>) {
        self.rows.push(row);
    }

    pub fn lines(&self) -> Vec<String> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widths: Vec<_> = (0..columns).map(|column| self.width(column)).collect();
        let mut lines = Vec::new();
        for row in &self.rows {
            let mut line = String::new();
            for (cell, &width) in row.iter().zip(&widths) {
                line += &format!("{cell:width$}  ");
            }
            lines.push(line.trim_end().to_owned());
        }
        lines
    }

    fn width(&self, column: usize) -> usize {
        let longer_rows = self.rows.iter().filter(|row| column + 1 < row.len());
        longer_rows.map(|row| row[column].chars().count()).max().unwrap_or(0)
    }
}
