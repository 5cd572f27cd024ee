import { spawn } from 'node:child_process'
import { on, once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { DatabaseSync } from 'node:sqlite'
import test from 'ava'
import { createNode, toHex } from 'chainmesh'
import {
  createGenesis,
  decodeHeader,
  generateKey,
  LedgerClient,
  openLedger,
  signBlock,
  signTransfer
} from 'chainmesh/ledger'
import { seededRandom } from 'chainmesh/testkit'

const INDEXER = join(import.meta.dirname, '../../examples/dist/indexer/main.js')

test("an indexer that is killed through reorganisations and restarts ends with the node's balances", async t => {
  const random = seededRandom(1)
  const pickInteger = bound => Math.floor(random() * bound)
  const path = await mkdtemp(join(tmpdir(), 'chainmesh-indexer-'))
  const [authority, sender, ...recipients] = Array.from({ length: 8 }, generateKey)
  const genesis = createGenesis({
    authorities: [authority.address],
    accounts: [{ address: sender.address, balance: 2n ** 63n }]
  })
  let [ledger, node, indexer, slot, undoCount] = [undefined, undefined, undefined, 0, 0]
  const startNode = async port => {
    ledger = await openLedger({ path, genesis, workers: 1 })
    node = await createNode({ ...ledger, rpc: { port } })
  }
  const stopNode = async () => node.stop().then(ledger.close)
  await startNode(0)
  const { rpcUrl } = node
  t.teardown(async () => {
    indexer.kill('SIGKILL')
    await stopNode()
    await rm(path, { recursive: true })
  })

  /** Replaces the last `depth` blocks by a longer branch. Each block has one transfer, so its height gives the nonce. */
  const reorganize = async depth => {
    const { chain } = ledger
    const { network } = chain
    const { height, finalized } = chain.status()
    let parent = chain.get(chain.hashAt(Math.max(finalized, height - depth)))
    const blocks = Array.from({ length: depth + 20 }, () => {
      const transfer = {
        to: recipients[pickInteger(6)].publicKey,
        amount: BigInt(pickInteger(1000)),
        fee: BigInt(pickInteger(9))
      }
      const txs = [signTransfer(sender, { ...transfer, network, nonce: BigInt(decodeHeader(parent)?.height ?? 0) })]
      return (parent = signBlock(authority, { network, parent, slot: ++slot, txs }))
    })
    t.is((await chain.import(blocks)).at(-1).outcome, 'accepted')
  }
  const startIndexer = () => {
    indexer = spawn(process.execPath, [INDEXER, rpcUrl, join(path, 'index.sqlite')], {
      stdio: ['ignore', 'pipe', 'ignore']
    })
    const lines = on(createInterface(indexer.stdout), 'line', { close: ['close'] })
    return async isLastLine => {
      for (;;) {
        const { value: [line] = [], done } = await lines.next()
        if (done) throw new Error('the indexer exited')
        if (line.startsWith('undo')) undoCount++
        if (isLastLine(line)) return
      }
    }
  }
  const isHeadLine = line => line === `apply ${ledger.chain.status().height} ${toHex(ledger.chain.status().hash)}`

  for (let round = 0; round < 20; round++) {
    await reorganize(pickInteger(60))
    // Finality deletes the branch that the indexer was on.
    if (round % 3 === 2) await ledger.chain.finalize(ledger.chain.status().hash)
    if (round % 4 === 3) await stopNode().then(async () => startNode(Number(new URL(rpcUrl).port)))
    const readUntil = startIndexer()
    await readUntil(round % 2 === 0 ? isHeadLine : () => true)
    await reorganize(pickInteger(60))
    let lineCount = pickInteger(20)
    await readUntil(line => lineCount-- === 0 || isHeadLine(line))
    indexer.kill('SIGKILL')
    await once(indexer, 'exit')
  }
  await reorganize(5)
  await startIndexer()(isHeadLine)

  using db = new DatabaseSync(join(path, 'index.sqlite'))
  const rows = db.prepare('SELECT address, balance FROM balances').all()
  const client = new LedgerClient(rpcUrl)
  t.is(rows.length, 8)
  for (const { address, balance } of rows) t.is(BigInt(balance), (await client.getAccount(address)).confirmed.balance)
  t.true(undoCount > 100, `only ${undoCount} blocks were undone`)
})
