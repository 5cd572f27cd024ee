/**
 * Patches `@libp2p/prometheus-metrics` and `prom-client`, so that each node in a process has its own metrics.
 *
 * Whichever registry it is given, `@libp2p/prometheus-metrics` caches every metric in one module-level table. A second
 * node would receive the first node's metrics, and the table would retain a stopped node. So each node has its own
 * table here, and the library's is cleared before and after every registration. `test/monitoring.test.js` fails if the
 * libraries change.
 */
import { asError } from '@chainmesh/core'
import { prometheusMetrics } from '@libp2p/prometheus-metrics'
import { collectDefaultMetrics, register, Registry } from 'prom-client'
import type { ComponentLogger, Metrics } from '@libp2p/interface'

const REGISTER_METHODS = [
  'registerMetric',
  'registerMetricGroup',
  'registerCounter',
  'registerCounterGroup',
  'registerHistogram',
  'registerHistogramGroup',
  'registerSummary',
  'registerSummaryGroup'
] as const

interface PrometheusComponents {
  logger: ComponentLogger
}

/**
 * Shared, and created at the first scrape, because its event loop and garbage collection observers cannot be stopped.
 */
let processRegistry: Registry | undefined

export class PrometheusExporter {
  readonly #registry = new Registry()
  readonly contentType: string = this.#registry.contentType
  readonly #onError: (error: Error) => void

  constructor(onError: (error: Error) => void) {
    this.#onError = onError
  }

  /** The factory for libp2p's `metrics` option. */
  readonly createComponent = (components: PrometheusComponents): Metrics => {
    const metrics = createIsolatedComponent(components, this.#registry)
    const clearLibraryTable = (): void => {
      createIsolatedComponent({ logger: components.logger }, new Registry())
    }
    const metricsByName = new Map<string, unknown>()
    for (const method of REGISTER_METHODS) {
      const registerMetric = metrics[method].bind(metrics) as (name: string, options?: object) => unknown
      const registerOnce = (name: string, options?: object): unknown => {
        if (!metricsByName.has(name)) {
          clearLibraryTable()
          metricsByName.set(name, registerMetric(name, options))
          clearLibraryTable()
        }
        return metricsByName.get(name)
      }
      Object.assign(metrics, { [method]: registerOnce })
    }
    return metrics
  }

  /** A metric that fails to collect is reported to `onError`, and omitted. */
  async collectMetrics(): Promise<string> {
    if (processRegistry === undefined) collectDefaultMetrics({ register: (processRegistry = new Registry()) })
    const registry = Registry.merge([this.#registry, processRegistry])
    const results = await Promise.allSettled(
      registry.getMetricsAsArray().map(async ({ name }) => {
        return registry.getSingleMetricAsString(name)
      })
    )
    for (const result of results) if (result.status === 'rejected') this.#onError(asError(result.reason))
    return `${results.flatMap(result => (result.status === 'fulfilled' ? result.value : [])).join('\n\n')}\n`
  }
}

/**
 * Only constructing a component clears the library's table. That also clears prom-client's global registry, which
 * belongs to the application, so `register.clear` is disabled during the call.
 */
function createIsolatedComponent(components: PrometheusComponents, registry: Registry): Metrics {
  const { clear } = register
  register.clear = () => {}
  try {
    // The default, `process.cwd()`, throws if the working directory has been deleted.
    return prometheusMetrics({ registry, collectDefaultMetrics: false, statfsLocation: '.' })(components)
  } finally {
    register.clear = clear
  }
}
