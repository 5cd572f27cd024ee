/** Random choices, drawn from a simulation's random source. */
export function createRng({ random }) {
  const nextInt = (min, max) => min + Math.floor(random() * (max - min + 1))
  return {
    nextInt,
    /** Uniform over the orders of magnitude. */
    nextLogUniform: (min, max) => Math.round(min * (max / min) ** random()),
    nextBoolean: probability => random() < probability,
    pickElement: items => items[nextInt(0, items.length - 1)],
    shuffleElements: items =>
      items
        .map(item => [random(), item])
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item)
  }
}
