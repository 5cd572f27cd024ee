/** The rules of examples/evm. test/slow/example-evm.slow.js runs the whole program. */
import { join } from 'node:path'
import { RLP } from '@ethereumjs/rlp'
import test from 'ava'
import * as fc from 'fast-check'
import { equalBytes, openChain } from 'chainmesh'
import { createChainRules } from '../examples/dist/evm/chain-rules.js'
import { compact, decodeTxs, keccak256 } from '../examples/dist/evm/encoding.js'
import { createCommon } from '../examples/dist/evm/network.js'
import { mineBlock, openPorts } from '../examples/dist/evm/node.js'
import { HEAD_KEY, readAccount } from '../examples/dist/evm/vm.js'
import { Sandbox } from './support/command.js'
import { BOB, extendChain, NETWORK, signTx } from './support/evm.js'

const HEADER_FIELDS = {
  stateRoot: [3, /stateRoot/],
  txsRoot: [4, /transactions do not match/],
  receiptsRoot: [5, /receiptTrie/],
  logsBloom: [6, /bloom/],
  number: [8, /does not follow/],
  gasLimit: [9, /gas limit increased/],
  gasUsed: [10, /gasUsed/],
  baseFee: [15, /base fee/]
}

async function openTestPorts(t) {
  const ports = await openPorts(new Sandbox(t).directory, NETWORK)
  t.teardown(async () => ports.chain.close())
  return ports
}

function mutateBlock(block, mutateFields) {
  const fields = RLP.decode(Uint8Array.from(block))
  mutateFields(fields)
  return RLP.encode(fields)
}

test('a block with a wrong header field or a changed body is invalid, and the real one is then accepted', async t => {
  const ports = await openTestPorts(t)
  await ports.mempool.add([signTx(0)])
  const block = await mineBlock(ports)
  const mutations = [
    ...Object.values(HEADER_FIELDS).map(([index, reason]) => [([header]) => (header[index][0] ^= 2), reason]),
    [([header]) => (header[11] = new Uint8Array()), /timestamp/],
    [([header]) => header.pop(), /requestsHash|canonical/],
    [([, txs]) => (txs[0] = signTx(0, { value: 2 })), /transactions do not match/],
    [([header, , uncles]) => uncles.push(header), /uncles do not match/],
    [fields => fields[3].push([]), /withdrawals do not match/],
    [fields => fields.push([]), /number of fields/],
    // An empty string has the same length as an empty list.
    [fields => (fields[3] = new Uint8Array()), /decode|must be lists/]
  ]
  for (const [mutateFields, reason] of mutations) {
    const [verdict] = await ports.chain.import([mutateBlock(block, mutateFields)])
    t.is(verdict.outcome, 'invalid', String(reason))
    t.regex(verdict.reason, reason)
  }
  t.like(await ports.chain.import([block]), [{ outcome: 'accepted' }])
  t.deepEqual(compact.join(compact.shell(block), decodeTxs(block)), block)
})

test('a failure of storage, or a missing trie node, rejects the import and does not make the block invalid', async t => {
  const miner = await openTestPorts(t)
  // The contract's constructor stores the previous block's hash.
  const contractBlock = await extendChain(miner, { to: undefined, gasLimit: 100_000, data: '0x600040600055' })
  const rules = createChainRules(NETWORK)
  const throwError = () => {
    throw new Error('disk failure')
  }
  let fault = {}
  const apply = async ({ block, hash, parent, height, verified, hashAt }, state) =>
    rules.apply(
      { block, hash, parent, height, verified, hashAt: fault.hashAt ?? hashAt },
      {
        get: key => (equalBytes(key, HEAD_KEY) ? state : { get: state.get.bind(state), ...fault }).get(key),
        put: (key, value) => (equalBytes(key, HEAD_KEY) || !fault.put ? state : fault).put(key, value)
      }
    )
  const directory = join(new Sandbox(t).directory, 'chain')
  const chain = await openChain({ directory, genesis: miner.chain.genesis, rules: { ...rules, apply } })
  t.teardown(async () => chain.close())
  for (fault of [{ get: throwError }, { put: throwError }, { hashAt: throwError }, { get: () => undefined }])
    await t.throwsAsync(chain.import([contractBlock]), { message: /disk failure|no trie node/ })
  fault = {}
  t.like(await chain.import([contractBlock]), [{ outcome: 'accepted' }])
})

test('the pool orders by nonce, replaces by fee, and rejects transactions that no block could include', async t => {
  const { mempool } = await openTestPorts(t)
  const foreignCommon = createCommon({ ...NETWORK, config: { ...NETWORK.config, chainId: 5 } })
  const txs = [signTx(0), signTx(1), signTx(1, { maxPriorityFeePerGas: 9 })]
  const cases = [
    [txs[1], 'early'],
    ...txs.map(tx => [tx, 'accepted']),
    [signTx(2, { maxFeePerGas: 1 }), 'BASE_FEE'],
    [signTx(2, { gasLimit: 20_000 }), 'BAD_TX'],
    [signTx(2, {}, foreignCommon), 'invalid'],
    [txs[0].subarray(0, -1), 'invalid']
  ]
  for (const [tx, expected] of cases) {
    const [{ outcome, code }] = await mempool.add([tx])
    t.is(outcome === 'refused' ? code : outcome, expected)
  }
  t.deepEqual(mempool.select({}).map(keccak256), [txs[0], txs[2]].map(keccak256))
})

test("a VM's caches do not outlast an invalid block or a change of branch", async t => {
  const [first, second] = [await openTestPorts(t), await openTestPorts(t)]
  await extendChain(first, { value: 1 })
  const blocks = [await extendChain(second, { value: 5 }), await extendChain(second, { value: 5 })]
  for (const block of blocks) await first.chain.import([block])
  const lastBlock = await extendChain(second, { value: 5 })
  const wrongRootBlock = mutateBlock(lastBlock, ([header]) => (header[3][0] ^= 1))
  t.like(await first.chain.import([wrongRootBlock]), [{ outcome: 'invalid' }])
  t.like(await first.chain.import([lastBlock]), [{ outcome: 'accepted' }])
  t.is((await readAccount(first.chain.state, first.common, BOB.bytes)).balance, 15n)
})

test('a block with any RLP item substituted for another is invalid, and is not a local failure', async t => {
  const ports = await openTestPorts(t)
  await ports.mempool.add([signTx(0)])
  const block = await mineBlock(ports)
  const { item } = fc.letrec(tie => ({
    item: fc.oneof({ maxDepth: 2 }, fc.uint8Array({ maxLength: 80 }), fc.array(tie('item'), { maxLength: 2 }))
  }))
  // The header's parent hash, uncles hash, state root and withdrawals root; the transaction; and each list.
  const path = fc.constantFrom([0, 0], [0, 1], [0, 3], [0, 16], [1, 0], [0], [1])
  const property = fc.asyncProperty(path, item, async ([index, innerIndex], value) => {
    const mutatedBlock = mutateBlock(block, fields => {
      if (innerIndex === undefined) fields[index] = value
      else fields[index][innerIndex] = value
    })
    const [{ outcome }] = await ports.chain.import([mutatedBlock])
    return outcome === 'invalid' || (outcome === 'early' && innerIndex === 0)
  })
  await t.notThrowsAsync(fc.assert(property, { seed: 1, numRuns: 100 }))
})
