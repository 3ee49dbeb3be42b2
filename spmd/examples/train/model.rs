//! A network with one hidden layer. Nothing here communicates.

pub(crate) const PIXELS: usize = 64;
const HIDDEN: usize = 48;
const DIGITS: usize = 10;

/// A layer has a row for each unit: a weight for each input, and then a bias.
const FIRST_LAYER: usize = HIDDEN * (PIXELS + 1);
pub(crate) const PARAMETERS: usize = FIRST_LAYER + DIGITS * (HIDDEN + 1);

pub(crate) struct Model {
    /// Both layers in one buffer, so that one call can combine a whole gradient.
    pub(crate) parameters: [f32; PARAMETERS],
}

impl Model {
    pub(crate) fn new(random: &mut fastrand::Rng) -> Self {
        Self { parameters: std::array::from_fn(|_| 0.4 * (random.f32() - 0.5)) }
    }

    /// The likeliest digit.
    pub(crate) fn read(&self, image: &[f32]) -> usize {
        let (_, chances) = self.forward(image);
        (0..DIGITS).fold(0, |best, digit| if chances[digit] > chances[best] { digit } else { best })
    }

    /// Adds the gradient of one image's cross-entropy loss, and returns that loss.
    pub(crate) fn add_gradient(&self, image: &[f32], digit: usize, gradient: &mut [f32]) -> f32 {
        let (hidden, mut errors) = self.forward(image);
        let loss = -errors[digit].ln();
        errors[digit] -= 1.0;

        let rows = self.parameters[FIRST_LAYER..].chunks(HIDDEN + 1);
        let hidden_errors: [f32; HIDDEN] = std::array::from_fn(|unit| {
            let error = rows.clone().zip(errors).map(|(row, error)| row[unit] * error).sum();
            if hidden[unit] > 0.0 { error } else { 0.0 }
        });
        let (first, second) = gradient.split_at_mut(FIRST_LAYER);
        add_outer_product(first, &hidden_errors, image);
        add_outer_product(second, &errors, &hidden);
        loss
    }

    pub(crate) fn descend(&mut self, gradient: &[f32], rate: f32) {
        for (parameter, slope) in self.parameters.iter_mut().zip(gradient) {
            *parameter -= rate * slope;
        }
    }

    /// The hidden units' outputs (ReLU), and the chance of each digit (softmax).
    fn forward(&self, image: &[f32]) -> ([f32; HIDDEN], [f32; DIGITS]) {
        let (first, second) = self.parameters.split_at(FIRST_LAYER);
        let hidden = apply(first, image).map(|sum| sum.max(0.0));
        let scores = apply(second, &hidden);
        // Subtracting the highest score keeps `exp` from overflowing.
        let highest = scores.into_iter().fold(f32::MIN, f32::max);
        let odds = scores.map(|score| (score - highest).exp());
        let total: f32 = odds.iter().sum();
        (hidden, odds.map(|odds| odds / total))
    }
}

fn apply<const UNITS: usize>(layer: &[f32], inputs: &[f32]) -> [f32; UNITS] {
    std::array::from_fn(|unit| {
        let row = &layer[unit * (inputs.len() + 1)..];
        row.iter().zip(inputs.iter().chain(&[1.0])).map(|(weight, input)| weight * input).sum()
    })
}

fn add_outer_product(layer: &mut [f32], errors: &[f32], inputs: &[f32]) {
    for (row, error) in layer.chunks_mut(inputs.len() + 1).zip(errors) {
        for (slope, input) in row.iter_mut().zip(inputs.iter().chain(&[1.0])) {
            *slope += error * input;
        }
    }
}
