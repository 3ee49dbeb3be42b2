//! A network with one hidden layer. Nothing here communicates.

pub(crate) const PIXELS: usize = 64;
const HIDDEN: usize = 48;
const DIGITS: usize = 10;

/// A layer has a row for each unit: a weight for each input, and then a bias.
pub(crate) const FIRST_LAYER: usize = HIDDEN * (PIXELS + 1);
pub(crate) const PARAMETERS: usize = FIRST_LAYER + DIGITS * (HIDDEN + 1);

pub(crate) struct Model {
    /// The first layer, and then the second.
    pub(crate) parameters: [f32; PARAMETERS],
}

/// What the forward pass over one image leaves for the backward pass.
pub(crate) struct Pass<'a> {
    pub(crate) loss: f32,
    image: &'a [f32],
    hidden: [f32; HIDDEN],
    /// The slope of the loss in each digit's score.
    errors: [f32; DIGITS],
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

    /// The forward pass over one image, with its cross-entropy loss.
    pub(crate) fn pass<'a>(&self, image: &'a [f32], digit: usize) -> Pass<'a> {
        let (hidden, mut errors) = self.forward(image);
        let loss = -errors[digit].ln();
        errors[digit] -= 1.0;
        Pass { loss, image, hidden, errors }
    }

    pub(crate) fn add_second_layers_gradient(&self, passes: &[Pass], gradient: &mut [f32]) {
        for pass in passes {
            add_outer_product(gradient, &pass.errors, &pass.hidden);
        }
    }

    pub(crate) fn add_first_layers_gradient(&self, passes: &[Pass], gradient: &mut [f32]) {
        let rows = self.parameters[FIRST_LAYER..].chunks(HIDDEN + 1);
        for Pass { image, hidden, errors, .. } in passes {
            let hidden_errors: [f32; HIDDEN] = std::array::from_fn(|unit| {
                let error = rows.clone().zip(errors).map(|(row, error)| row[unit] * error).sum();
                if hidden[unit] > 0.0 { error } else { 0.0 }
            });
            add_outer_product(gradient, &hidden_errors, image);
        }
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
