/** Runs the conformance suite on the example's chain and pool, under Node's test runner. */
import { test } from 'node:test'
import { conformanceChecks } from 'chainmesh/testkit'
import { makeBlock, NoteChain, NotePool } from './notes.js'

const oversizedNote = Buffer.alloc(141)

const checks = conformanceChecks({
  open() {
    const chain = new NoteChain()
    return { chain, mempool: new NotePool(chain) }
  },
  txs: count => Array.from({ length: count }, (_, index) => Buffer.from(`note ${index}`)),
  invalidTx: () => oversizedNote,
  block: ({ parentHash, txs, serial }) => makeBlock(parentHash, [Buffer.from(`block ${serial}`), ...txs]),
  invalidBlock: ({ parentHash }) => makeBlock(parentHash, [oversizedNote])
})

for (const { title, run } of checks) {
  await test(title, async t => {
    const { skipped } = await run()
    if (skipped !== undefined) t.skip(skipped)
  })
}
