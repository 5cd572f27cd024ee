import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { createBootstrapNode, createNode, sha256 } from 'chainmesh'
import { makeBlock, makeBranch, MemoryChain, MemoryPool, until } from 'chainmesh/testkit'
import { build } from 'esbuild'

export const WEB_SOCKET = '/ip4/127.0.0.1/tcp/0/ws'
export const PAGE_PATH = join(import.meta.dirname, 'page.js')

let bundlePromise

/** Serves `script`, by default `page.js` as esbuild bundles it, and opens it. Returns the page's origin. */
export async function openProgram(t, page, script) {
  script ??= (await (bundlePromise ??= build({ entryPoints: [PAGE_PATH], bundle: true, format: 'esm', write: false })))
    .outputFiles[0].text
  const server = createServer(({ url }, response) => {
    const [type, body] =
      url === '/page.js' ? ['javascript', script] : ['html', '<script type="module" src="/page.js"></script>']
    response.writeHead(200, { 'content-type': `text/${type}; charset=utf-8`, connection: 'close' }).end(body)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => void server.close())
  page.on('pageerror', error => t.fail(`uncaught in the page: ${error.stack}`))
  const origin = `http://127.0.0.1:${server.address().port}`
  await page.goto(origin)
  return origin
}

/** A bootstrap node, and a node with `blockCount` blocks, which can restart on a new port. */
export async function startNetwork(t, blockCount) {
  const bootstrapNode = await createBootstrapNode({ listen: [WEB_SOCKET] })
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, blockCount))
  const mempool = new MemoryPool({ chain })
  const init = { chain, mempool, listen: [WEB_SOCKET], bootstrap: bootstrapNode.addresses }
  const privateKey = await generateKeyPair('Ed25519')
  const network = {
    ...init,
    bootstrapNode,
    async startNode() {
      network.node = await createNode({ ...init, privateKey })
    },
    async proposeBlock(txs = mempool.get([...mempool.ids()])) {
      await network.node.services.blockRelay.publish([makeBlock(chain.status().hash, { txs })])
    },
    waitForTx: async text => until(mempool, 'added', () => mempool.has(sha256(Buffer.from(text))))
  }
  await network.startNode()
  t.teardown(async () => Promise.all([network.node.stop(), bootstrapNode.stop()]))
  return network
}

// These run in the page, whose `until` is a global.
export async function waitForPageHeight(page, expectedHeight) {
  await page.evaluate(
    async height => globalThis.until(chain, 'head', () => chain.status().height >= height),
    expectedHeight
  )
}

export async function publishFromPage(page, txText) {
  return page.evaluate(
    async text => (await services.txRelay.publish([new TextEncoder().encode(text)]))[0].outcome,
    txText
  )
}
