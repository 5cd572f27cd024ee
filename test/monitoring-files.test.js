import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createGenesis, generateKey, openLedger } from '@chainmesh/ledger'
import { createBootstrapNode, createNode } from '@chainmesh/node'
import test from 'ava'

// Prometheus generates `up` itself.
const PROMQL_WORDS = new Set(['up', 'or'])

const readMonitoringFile = name => readFileSync(new URL(`../monitoring/${name}`, import.meta.url), 'utf8')

/** Returns each selector of `query`, with its equality matchers. */
function listSelectors(query) {
  return query
    .replace(/\[.*?\]|\w+ by \(.*?\)|\w+\(/g, ' ')
    .matchAll(/\b([a-z_]\w*)(?:\{(.*?)\})?/g)
    .filter(([, name]) => !PROMQL_WORDS.has(name))
    .map(([, name, matchers = '']) => ({ name, labels: matchers.match(/\w+="[^"]*"/g) ?? [] }))
    .toArray()
}

test('a node exports every metric and label value that the alert rules and the dashboard name', async t => {
  const path = mkdtempSync(join(tmpdir(), 'chainmesh-metrics-'))
  const ledger = await openLedger({
    path,
    genesis: createGenesis({ authorities: [generateKey().address], accounts: [] })
  })
  const node = await createNode({ ...ledger, rpc: {} })
  t.teardown(async () => {
    await node.stop()
    await ledger.close()
    rmSync(path, { recursive: true })
  })
  const peer = await createBootstrapNode()
  t.teardown(peer.stop)
  // libp2p's traffic counters appear with the first connection.
  await node.services.nodeManager.addPeer(peer.addresses[0])
  const seriesLines = (await (await fetch(`${node.rpcUrl}/metrics`)).text()).split('\n')

  const alertQueries = Array.from(readMonitoringFile('alerts.yml').matchAll(/expr: (.*)/g), ([, query]) => query)
  const { panels } = JSON.parse(readMonitoringFile('dashboard.json'))
  const panelQueries = panels.flatMap(({ targets }) => targets.map(({ expr }) => expr))
  for (const queries of [alertQueries, panelQueries]) {
    const selectors = queries.flatMap(listSelectors)
    t.true(selectors.length >= 10)
    const isExported = ({ name, labels }) =>
      seriesLines.some(line => line.split(/[ {]/)[0] === name && labels.every(label => line.includes(label)))
    t.deepEqual(
      selectors.filter(selector => !isExported(selector)),
      []
    )
  }
})
