/**
 * Timeouts that the kernel, Redis, a socket or a browser enforces. They run concurrently, in about a minute of real
 * time.
 */
import { execFile, spawnSync } from 'node:child_process'
import { delimiter } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { RedisServer } from '@chainmesh/testkit/cluster'
import test from 'ava'
import { chromium } from 'playwright-core'
import { assertDurationBetween } from '../support/timing.js'
import { NAMESPACE_ARGS } from './fixtures.js'

// npm puts node_modules/.bin first, where one of ava's dependencies has a program called nft.
process.env.PATH = process.env.PATH.split(delimiter)
  .filter(directory => !directory.includes('node_modules'))
  .join(delimiter)

const runProgram = async (program, ...args) => promisify(execFile)(program, args, { timeout: 120_000 })
const getScriptCommand = name => [
  process.execPath,
  '--max-old-space-size=512',
  fileURLToPath(new URL(name, import.meta.url))
]
const startNode = async init => createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), rpc: {}, ...init })

/** Declares a test whose `measureTimes(addTeardown)` starts before the first test, so that all measurements overlap. */
function testConcurrently(title, { skipReason, measureTimes, checkResult }) {
  if (skipReason) return test.skip(`${title} (${skipReason})`, checkResult)
  const teardowns = new AsyncDisposableStack()
  let measurement
  test.before(() => {
    measurement = measureTimes(callback => teardowns.defer(callback))
    measurement.catch(() => {})
  })
  test(title, async t => {
    checkResult(t, await measurement)
  })
  test.after.always(async () => {
    await Promise.allSettled([measurement])
    await teardowns.disposeAsync()
  })
}

testConcurrently('the RPC client waits 59 s for a response, but not 61 s', {
  async measureTimes(addTeardown) {
    const node = await startNode({ rpcMethods: { respondAfter: async ({ ms }) => delay(ms, 'done') } })
    addTeardown(node.stop)
    return Promise.all(
      [59_000, 61_000].map(async ms =>
        new RpcClient(node.rpcUrl).call('respondAfter', { ms }).catch(({ code }) => code)
      )
    )
  },
  checkResult: (t, outcomes) => t.deepEqual(outcomes, ['done', 'RPC_UNREACHABLE'])
})

testConcurrently("a crashed worker's lease lasts 30 s, and its entries are taken over within 62 s", {
  skipReason: !RedisServer.isInstalled() && 'redis-server is not on the PATH',
  async measureTimes(addTeardown) {
    const redis = await RedisServer.create()
    addTeardown(async () => redis.close())
    const sentAt = JSON.parse(
      (await runProgram(...getScriptCommand('crashing-worker.js'), redis.socket).catch(killError => killError)).stdout
    )
    const resendDelays = { aa: Promise.withResolvers(), bb: Promise.withResolvers() }
    const queue = await BullQueue.open({
      redis: redis.socket,
      broadcast: ({ txid }) => resendDelays[txid].resolve(Date.now() - sentAt[txid])
    })
    addTeardown(async () => queue.close())
    // A retry waits only for the lease to expire. The entry `bb` also waits for BullMQ to detect the stalled job.
    await queue.retry('aa')
    return { leaseMs: await resendDelays.aa.promise, takeoverMs: await resendDelays.bb.promise }
  },
  checkResult(t, { leaseMs, takeoverMs }) {
    assertDurationBetween(t, leaseMs, 29_000, 31_000)
    assertDurationBetween(t, takeoverMs, 29_000, 62_000)
  }
})

testConcurrently(
  'a ZMQ publisher detects an unreachable subscriber after 40 s, and a subscriber an unreachable publisher after 60 s',
  {
    skipReason:
      spawnSync('unshare', [...NAMESPACE_ARGS, 'nft', 'list tables']).status !== 0 &&
      'a network namespace requires root, unshare, ip and nft',
    measureTimes: async () =>
      JSON.parse((await runProgram('unshare', ...NAMESPACE_ARGS, ...getScriptCommand('zmq-packet-loss.js'))).stdout),
    checkResult(t, { publisherMs, subscriberMs }) {
      // Linux may delay a long timer by up to an eighth of its duration.
      assertDurationBetween(t, publisherMs, 39_000, 45_000)
      assertDurationBetween(t, subscriberMs, 59_000, 67_000)
    }
  }
)

const executablePath = spawnSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).stdout.trim()

/** Runs in the page, and records the start and end time of each `fetch`. */
function recordFetchTimes() {
  const { fetch } = globalThis
  globalThis.requests = []
  globalThis.fetch = async (...args) => {
    const startMs = performance.now()
    return fetch(...args).finally(() => globalThis.requests.push({ startMs, endMs: performance.now() }))
  }
}

testConcurrently('the status page polls again after 1 s, and is marked stale after 5 s without a response', {
  skipReason: executablePath === '' && 'chromium is not installed',
  async measureTimes(addTeardown) {
    const node = await startNode()
    addTeardown(node.stop)
    const browser = await chromium.launch({ executablePath })
    addTeardown(async () => browser.close())
    const page = await browser.newPage()
    page.setDefaultTimeout(90_000)
    await page.addInitScript(recordFetchTimes)
    let requestCount = 0
    await page.route('**/status.json', async route => ++requestCount > 1 || route.continue())
    await page.goto(node.rpcUrl)
    while (requestCount < 5) await delay(100)
    const pageState = await page.evaluate(() => ({
      timedOutRequests: globalThis.requests.slice(1),
      isStale: document.querySelector('main.stale') !== null
    }))
    await page.close()
    return pageState
  },
  checkResult(t, { timedOutRequests, isStale }) {
    t.true(isStale)
    // Machine load can only increase a duration, so the minimum is checked.
    assertDurationBetween(t, Math.min(...timedOutRequests.map(({ startMs, endMs }) => endMs - startMs)), 4900, 5300)
    assertDurationBetween(
      t,
      Math.min(...timedOutRequests.slice(1).map(({ startMs }, index) => startMs - timedOutRequests[index].endMs)),
      990,
      1300
    )
  }
})
