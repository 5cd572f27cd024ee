/** Runs each feature at its default size and at ten times that. `Growth` is the ratio of their times for one item. */
import { runInterleaved } from '../benchmark.ts'
import { LEDGER_FEATURES } from './ledger.ts'
import { HOSTS, createProtocolFeatures } from './protocols.ts'
import type { Benchmark, Figures } from '../benchmark.ts'
import type { Feature } from './feature.ts'

const FEATURES: Array<[string, Feature]> = [
  ...Object.entries(HOSTS).flatMap(([kind, startHost]) =>
    Object.entries(createProtocolFeatures(startHost)).map(([name, feature]): [string, Feature] => [
      name + kind,
      feature
    ])
  ),
  ...Object.entries(LEDGER_FEATURES)
]

async function measureRun(feature: Feature, itemCount: number): Promise<{ perSecond: number }> {
  await using cleanup = new AsyncDisposableStack()
  const job = await feature.prepare(itemCount, action => cleanup.defer(async () => void (await action())))
  const startedAt = performance.now()
  await job()
  return { perSecond: (itemCount / (performance.now() - startedAt)) * 1000 }
}

export const runBenchmark: Benchmark = async ({ runs, only }) => {
  const figures: Figures = {}
  for (const [name, feature] of FEATURES.filter(([featureName]) => featureName.includes(only))) {
    console.error(name)
    const { defaultResult, tenfoldResult } = await runInterleaved(runs, {
      defaultResult: async () => measureRun(feature, feature.defaultCount),
      tenfoldResult: async () => measureRun(feature, 10 * feature.defaultCount)
    })
    figures[`${name}PerSecond`] = defaultResult.perSecond
    figures[`${name}Growth`] = defaultResult.perSecond / tenfoldResult.perSecond
  }
  return figures
}
