//! Chooses cuts among the starts of records, for formats that must be read through to be cut.

pub struct SpacedCuts {
    step: u64,
    pub cuts: Vec<u64>,
}

impl SpacedCuts {
    pub fn new(step: u64) -> Self {
        Self { step, cuts: Vec::new() }
    }

    /// Cuts at `offset` if that is at least a step past the last cut.
    pub fn offer(&mut self, offset: u64) {
        if offset - self.cuts.last().unwrap_or(&0) >= self.step {
            self.cuts.push(offset);
        }
    }
}
