/**
 * Three processes load Bitcoin block files. This one starts with no block, and syncs from them, headers first.
 */
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { asError, createMempool, createNode, fetchGenesis, parseHex, printable } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { getLink, openBitcoinChain, poolRules, formatHash, verifyBody } from './rules.js'
import type { SeederMessage, SeederInfo } from './seeder.js'

const SEEDER_COUNT = 3

async function syncChain(directory: string, seederInfos: SeederInfo[]): Promise<void> {
  const { network, head, height, weight, unlinkedCount } = seederInfos[0]!
  if (unlinkedCount > 0) console.log(`left out ${unlinkedCount} of the blocks, which do not descend from the first`)

  const bootstrap = seederInfos.flatMap(({ addresses }) => addresses)
  // The hash covers the header alone, so the body is checked too.
  const getVerifiedHash = (block: Uint8Array): Uint8Array | undefined =>
    verifyBody(block) === undefined ? getLink(block)?.hash : undefined
  const genesis = await fetchGenesis({ network: parseHex(network, 'network'), bootstrap, hashOf: getVerifiedHash })
  // A real node has these in its source, and each release updates them.
  const checkpoints = [{ height, hash: parseHex(head, 'head') }]
  const chain = await openBitcoinChain(directory, genesis, { minimumWeight: BigInt(weight), checkpoints })
  console.log(`fetched height 0, ${formatHash(chain.network)}`)

  const node = await createNode({ chain, mempool: createMempool({ chain, rules: poolRules }), bootstrap })
  const { nodeManager, blockSync } = node.services
  blockSync.on('progress', progress => {
    console.error(`at height ${progress.height} of ${progress.target}`)
  })
  await until(nodeManager, 'join', () => node.status().peers >= seederInfos.length)
  await until(chain, 'head', () => node.status().head === head)
  console.log(`synced with ${seederInfos.length} peers to height ${height}, ${formatHash(chain.status().hash)}`)
  await node.stop()
  await chain.close()
}

function exitWithError(reason: string): never {
  console.error(`error: ${printable(reason, 1000)}`)
  process.exit(1)
}

const files = process.argv.slice(2)
if (files.length === 0) exitWithError('name one or more block files, such as blk00000.dat')

const temporaryDirectory = mkdtempSync(join(tmpdir(), 'bitcoin-'))
const seeders = Array.from({ length: SEEDER_COUNT }, (_, index) =>
  fork(new URL('./seeder.js', import.meta.url), [join(temporaryDirectory, String(index)), ...files])
)
process.once('exit', () => {
  for (const seeder of seeders) seeder.kill()
  rmSync(temporaryDirectory, { recursive: true, force: true, maxRetries: 10 })
})
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => exitWithError('interrupted'))

const seederInfos = await Promise.all(
  seeders.map(async seeder => {
    seeder.once('exit', (code, signal) => {
      if (code !== 0) exitWithError(`a seeder ended with ${signal ?? code}`)
    })
    const [message] = (await once(seeder, 'message')) as [SeederMessage]
    return 'error' in message ? exitWithError(message.error) : message
  })
)
await syncChain(join(temporaryDirectory, 'synced'), seederInfos).catch(error => exitWithError(asError(error).message))
for (const seeder of seeders) seeder.disconnect()
