/** The GET routes of the HTTP server. */
import { readFile } from 'node:fs/promises'
import type { GetRoute, GetRoutes } from '../rpc/server.js'
import type { Overview, Readiness } from './overview.js'
import type { PrometheusExporter } from './prometheus-patch.js'
import type { MaybePromise } from '@chainmesh/core'

const PAGE_SCRIPTS = ['main', 'banner', 'charts', 'copy', 'dom', 'format', 'panels', 'peers', 'token']

export interface Probes {
  /** Throws if the node should be restarted. */
  checkHealth?(): void
  getReadiness(): Readiness
}

export function createProbeRoutes(probes: Probes, prometheus: PrometheusExporter): GetRoutes {
  return {
    '/metrics': { type: prometheus.contentType, get: async () => ({ body: await prometheus.collectMetrics() }) },
    '/health': {
      type: 'application/json',
      isPublic: true,
      get: () => {
        probes.checkHealth?.()
        return { body: JSON.stringify({ healthy: true }) }
      }
    },
    '/ready': {
      type: 'application/json',
      isPublic: true,
      get: () => {
        const readiness = probes.getReadiness()
        return { status: readiness.ready ? 200 : 503, body: JSON.stringify(readiness) }
      }
    }
  }
}

export function createPageRoutes(source: { getOverview(): MaybePromise<Overview> }): GetRoutes {
  return {
    '/': createFileRoute('../../src/page/index.html', 'text/html'),
    '/page/style.css': createFileRoute('../../src/page/style.css', 'text/css'),
    '/page/icon.svg': createFileRoute('../../src/page/icon.svg', 'image/svg+xml'),
    ...Object.fromEntries(
      PAGE_SCRIPTS.map(name => [`/page/${name}.js`, createFileRoute(`../page/${name}.js`, 'text/javascript')])
    ),
    '/status.json': {
      type: 'application/json',
      get: async () => ({ body: JSON.stringify(await source.getOverview()) })
    }
  }
}

/** The page's files need no token: they are the same on every node, and the page itself prompts for the token. */
function createFileRoute(path: string, type: string): GetRoute {
  return {
    type: `${type}; charset=utf-8`,
    isPublic: true,
    get: async () => ({ body: await readFile(new URL(path, import.meta.url), 'utf8') })
  }
}
