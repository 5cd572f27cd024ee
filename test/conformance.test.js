import { execFile } from 'node:child_process'
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import test from 'ava'
import { Transaction } from 'bitcoinjs-lib'
import { createMempool, openChain } from 'chainmesh'
import { createGenesis, openLedger, signBlock, signTransfer } from 'chainmesh/ledger'
import { conformanceChecks } from 'chainmesh/testkit'
import { createBitcoinRules, poolRules as bitcoinPoolRules } from '../examples/dist/bitcoin/rules.js'
import * as names from '../examples/dist/new-chain/names.js'
import { alice, authorities, bob, flipBit } from '../packages/ledger/test/fixtures.js'
import { mineBlock, createTransaction } from './support/bitcoin.js'
import { createArray } from './support/limits.js'

const toBytes = text => Buffer.from(text)
const corruptLastByte = item => flipBit(item, item.length - 1)

async function openInTempDirectory(openPorts) {
  const { path, remove } = await mkdtempDisposable(join(tmpdir(), 'chainmesh-conformance-'))
  const { chain, mempool, close } = await openPorts(path)
  return { chain, mempool, close: async () => close().then(remove) }
}

const createStoreOpener = (init, rules) => async () =>
  openInTempDirectory(async directory => {
    const chain = await openChain({ directory, finalityDepth: 4, ...init })
    return { chain, mempool: createMempool({ chain, rules }), close: async () => chain.close() }
  })

/** Asserts the list of skipped rules too, so that no rule is skipped unnoticed. */
function testConformance(name, fixture, expectedSkippedRules) {
  test.serial(`${name} conforms to the port contracts`, async t => {
    const skippedRules = []
    for (const { rule, run } of conformanceChecks({ ...fixture, timeoutMs: 60_000 })) {
      await t.notThrowsAsync(async () => {
        if ((await run()).skipped !== undefined) skippedRules.push(rule)
      })
    }
    t.deepEqual(skippedRules, expectedSkippedRules)
  })
}

const PRECHECK_RULES = ['precheck-valid', 'precheck-coverage']
const MANIFEST_RULES = ['manifest-signature', 'manifest-forgery']
const DEPENDENT_TX_RULES = ['pool-batch-order', 'pool-early', 'pool-early-confirmed']

const HEADER_RULES = ['link', 'read', 'open', 'extend', 'early', 'garbage', 'invalid'].map(name => `header-${name}`)

const FEE_RULES = ['pool-fee', 'pool-fee-confirmed', 'pool-fee-unpooled']
const REPLACED_BY_RULES = ['pool-replaced-by', 'pool-replaced-by-block', 'pool-outranked-by']
const CONFIRM_RULES = ['pool-confirm', 'pool-confirm-known']
const OPTIONAL_POOL_RULES = [...FEE_RULES, ...REPLACED_BY_RULES, 'pool-provided', 'pool-spender', ...CONFIRM_RULES]

const mineClaimsBlock = ({ parentHash, serial }, ...txs) =>
  names.mineBlock(parentHash, [toBytes(`block${serial}=miner`), ...txs])

testConformance(
  "the store, under the new-chain example's rules,",
  {
    open: createStoreOpener({ genesis: names.genesis, rules: names.chainRules }, names.poolRules),
    txs: count => createArray(count, index => toBytes(`name${index}=alice`)),
    invalidTx: () => toBytes('no owner'),
    block: blockSpec => mineClaimsBlock(blockSpec, ...blockSpec.txs),
    invalidBlock: blockSpec => mineClaimsBlock(blockSpec, toBytes('no owner')),
    unappliableBlock: blockSpec => mineClaimsBlock(blockSpec, toBytes('moon=alice'), toBytes('moon=bob')),
    conflictingTxs: () => [toBytes('moon=alice'), toBytes('moon=bob')]
  },
  [
    'chain-mutated',
    'compact-join',
    'compact-ids',
    ...PRECHECK_RULES,
    ...MANIFEST_RULES,
    ...DEPENDENT_TX_RULES,
    ...OPTIONAL_POOL_RULES,
    ...HEADER_RULES,
    'minimum-weight',
    'pruning-lowest'
  ]
)

testConformance(
  "the store, under the bitcoin example's rules,",
  {
    open: createStoreOpener({ genesis: mineBlock(), rules: createBitcoinRules }, bitcoinPoolRules),
    txs: count => createArray(count, () => createTransaction().toBuffer()),
    invalidTx: () => toBytes('no transaction'),
    block: ({ parent, txs }) => mineBlock(parent, { txs: txs.map(tx => Transaction.fromBuffer(tx)) }),
    invalidBlock: ({ parent }) => mineBlock(parent, { hasWork: false }),
    invalidHeaderBlock: ({ parent }) => mineBlock(parent, { time: 1 }),
    mutatedBlock: corruptLastByte,
    conflictingTxs: () => createArray(2, () => createTransaction(undefined, 0).toBuffer())
  },
  [
    'fork-blame',
    ...MANIFEST_RULES,
    ...DEPENDENT_TX_RULES,
    ...OPTIONAL_POOL_RULES,
    'minimum-weight',
    'snapshot-stage',
    'pruning-lowest'
  ]
)

test("the own-host example conforms to the port contracts, under Node's own test runner", async t => {
  const { stdout } = await promisify(execFile)(process.execPath, [
    '--test-reporter=tap',
    'examples/dist/own-host/conformance.js'
  ])
  t.regex(stdout, /^# pass 33\n# fail 0$/m)
})

const [authority] = authorities
const genesis = createGenesis({
  authorities: [authority.address],
  accounts: [{ address: alice.address, balance: 1000n }]
})
let network
const createTransfer = (nonce, overrides) =>
  signTransfer(alice, { network, to: bob.publicKey, amount: 1n, fee: 1n, nonce: BigInt(nonce), ...overrides })
const createSignedBlock = (key, { parent, serial, txs }) => signBlock(key, { network, parent, slot: serial, txs })

testConformance(
  'the ledger',
  {
    open: async () =>
      openInTempDirectory(async path => {
        const ledger = await openLedger({ path, genesis, workers: 1 })
        network = ledger.chain.network
        ledger.manifestSigner.addKey(authority)
        return { chain: ledger.chain, mempool: ledger.mempool, close: async () => ledger.close() }
      }),
    txs: count => createArray(count, createTransfer),
    invalidTx: () => corruptLastByte(createTransfer(0)),
    block: blockSpec => createSignedBlock(authority, blockSpec),
    invalidBlock: blockSpec => createSignedBlock(bob, blockSpec),
    unappliableBlock: blockSpec =>
      createSignedBlock(authority, { ...blockSpec, txs: [createTransfer(0, { amount: 5000n })] }),
    mutatedBlock: corruptLastByte,
    dependentTxs: () => createArray(2, createTransfer),
    conflictingTxs: () => [createTransfer(0), createTransfer(0, { fee: 9n })]
  },
  ['fork-finality', ...OPTIONAL_POOL_RULES, ...HEADER_RULES, 'minimum-weight', 'decision-finality', 'pruning-lowest']
)
