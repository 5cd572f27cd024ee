/** What the plugins add to a page's bundle, and how fast a page syncs beside a Node process. */
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { createNode } from '@chainmesh/node'
import { makeBranch, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { build } from 'esbuild'
import { chromium } from 'playwright-core'
import { runInterleaved } from '../benchmark.ts'
import { ChildProcess } from '../child-process.ts'
import type { Benchmark, Figures } from '../benchmark.ts'
import type { syncChain } from './sync-chain.ts'

const BLOCK_COUNT = 50_000
const BLOCK_BYTES = 1024

type SyncResult = Awaited<ReturnType<typeof syncChain>>

async function bundleProgram(contents: string): Promise<string> {
  const stdin = { contents, resolveDir: import.meta.dirname }
  const { outputFiles } = await build({ stdin, bundle: true, format: 'esm', minify: true, write: false })
  return outputFiles[0]!.text
}

/** `identify` counts as part of the plugins. */
async function measureSizes(): Promise<Figures> {
  const measureKb = async (contents: string): Promise<number> => gzipSync(await bundleProgram(contents)).length / 1000
  const hostImports = "import { createLibp2p } from 'libp2p'; import { hostOptions } from './host-options.ts';"
  const bareGzipKb = await measureKb(`${hostImports} export const start = () => createLibp2p(hostOptions)`)
  const totalGzipKb = await measureKb(`${hostImports} import { chainmesh } from 'chainmesh/plugins';
    export const start = init => createLibp2p({ ...hostOptions, services: chainmesh(init) })`)
  const ledgerClientGzipKb = await measureKb("export * from 'chainmesh/ledger-client'")
  return { bareGzipKb, totalGzipKb, addedGzipKb: totalGzipKb - bareGzipKb, ledgerClientGzipKb }
}

async function measureSync(runs: number): Promise<Figures> {
  const executablePath = process.env
    .PATH!.split(delimiter)
    .map(directory => join(directory, 'chromium'))
    .find(existsSync)
  if (executablePath === undefined) throw new Error('this benchmark needs chromium on the PATH')
  await using cleanup = new AsyncDisposableStack()
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, BLOCK_COUNT, { blockBytes: BLOCK_BYTES }))
  const node = await createNode({ chain, mempool: new MemoryPool(), listen: ['/ip4/127.0.0.1/tcp/0/ws'], rpc: {} })
  cleanup.defer(node.stop)
  const target = { address: node.addresses[0]!, height: BLOCK_COUNT }
  const script = await bundleProgram("import { syncChain } from './sync-chain.ts'; globalThis.syncChain = syncChain")
  const browser = cleanup.use(await chromium.launch({ executablePath }))

  const { page, nodeProcess } = await runInterleaved(runs, {
    async page(): Promise<SyncResult> {
      await using tab = await browser.newPage({ bypassCSP: true })
      // Any document on loopback gives the script a secure context.
      await tab.goto(`${node.rpcUrl}/health`)
      await tab.addScriptTag({ content: script, type: 'module' })
      await tab.waitForFunction('globalThis.syncChain')
      return await tab.evaluate<SyncResult>(`syncChain(${JSON.stringify(target)})`)
    },
    async nodeProcess(): Promise<SyncResult> {
      await using child = new ChildProcess(new URL('sync-process.ts', import.meta.url))
      return await child.sendRequest<SyncResult>(target)
    }
  })
  return {
    pageBlocksPerSecond: page.blocksPerSecond,
    nodeBlocksPerSecond: nodeProcess.blocksPerSecond,
    pageVsNode: page.blocksPerSecond / nodeProcess.blocksPerSecond
  }
}

export const runBenchmark: Benchmark = async ({ runs }) => ({ ...(await measureSizes()), ...(await measureSync(runs)) })
