/** A benchmark's results by name, as `--json` prints them. */
export type Figures = Record<string, number>

export interface BenchmarkOptions {
  /** How many times each contender runs. */
  runs: number
  /** For `growth`: selects the features whose name contains this text. */
  only: string
  /** For `evm`: the length of the chain. */
  blocks: number
  /** For `snapshot`: the factor on its numbers of accounts and transfers. */
  scale: number
}

/** The `runBenchmark` export of each `<name>/index.ts`. It throws if any item was not delivered. */
export type Benchmark = (options: BenchmarkOptions) => Promise<Figures>

export function splitIntoBatches<Item>(items: Item[], batchSize: number): Item[][] {
  return Array.from({ length: Math.ceil(items.length / batchSize) }, (_, index) =>
    items.slice(index * batchSize, (index + 1) * batchSize)
  )
}

export function getPercentile(values: readonly number[], fraction: number): number {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * fraction))]!
}

/**
 * Interleaves the contenders' runs, so that load variation affects all equally, and returns the median of each figure.
 */
export async function runInterleaved<Name extends string, Result extends Record<keyof Result, number>>(
  runs: number,
  contenders: Record<Name, () => Promise<Result>>
): Promise<Record<Name, Result>> {
  const series = Object.entries<() => Promise<Result>>(contenders).map(([name, runContender]) => ({
    name,
    contend: runContender,
    results: [] as Figures[]
  }))
  for (let runIndex = 1; runIndex <= runs; runIndex++) {
    for (const { name, contend: runContender, results } of series) {
      const result: Figures = await runContender()
      results.push(result)
      console.error(`run ${runIndex}/${runs} ${name}: ${JSON.stringify(roundFigures(result))}`)
    }
  }
  return Object.fromEntries(series.map(({ name, results }) => [name, getMedians(results)])) as Record<Name, Result>
}

function getMedians(results: Figures[]): Figures {
  return Object.fromEntries(
    Object.keys(results[0]!).map(key => [
      key,
      getPercentile(
        results.map(result => result[key]!),
        0.5
      )
    ])
  )
}

export function roundFigures(figures: Figures): Figures {
  return Object.fromEntries(
    Object.entries(figures).map(([key, value]) => [key, Number.isInteger(value) ? value : Number(value.toPrecision(4))])
  )
}
