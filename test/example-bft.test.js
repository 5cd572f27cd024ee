import test from 'ava'
import * as fc from 'fast-check'
import { sha256, toHex } from 'chainmesh'
import { simulate } from 'chainmesh/testkit'
import { decodeMessage, PRECOMMIT, PREVOTE, signMessage } from '../examples/dist/bft/messages.js'
import { createRules, encodeBlock, encodeBody, readCommittee } from '../examples/dist/bft/rules.js'
import { genesis, privateKeys } from './bft/network.js'
import { runBftScenario } from './bft/scenario.js'
import { addNode } from './simulation/nodes.js'

const rules = createRules(genesis)
const { network } = readCommittee(genesis)
const body = encodeBody(network, 1, [])

function signVote(validator, overrides, privateKey = privateKeys[validator]) {
  const vote = { type: PRECOMMIT, validator, height: 1, round: 0, hash: toHex(sha256(body)), ...overrides }
  return signMessage(vote, network, privateKey)
}

test('validators agree, and recover from a partition and a restart, beside an equivocator', async t => {
  t.true((await runBftScenario(3)).equivocationCount > 0)
})

test('different certificates give one block, and only a quorum of one round is valid', t => {
  const blocks = [0, 3].map(validator => encodeBlock(body, [signVote(1), signVote(2), signVote(validator)]))
  t.deepEqual(blocks.map(rules.verify.verifyBlock), [undefined, undefined])
  t.deepEqual(rules.link(blocks[0]).hash, rules.link(blocks[1]).hash)
  const overrides = [{ round: 1 }, { height: 2 }, { type: PREVOTE }, { hash: toHex(network) }]
  const badVotes = [signVote(1), signVote(3, {}, privateKeys[0]), ...overrides.map(fields => signVote(3, fields))]
  for (const extraVotes of [[], ...badVotes.map(vote => [vote])])
    t.is(rules.verify.verifyBlock(encodeBlock(body, [signVote(1), signVote(2), ...extraVotes])).code, 'BAD_CERTIFICATE')
})

test('arbitrary bytes never make the message decoder throw', async t => {
  const inputs = fc.tuple(fc.nat(3), fc.uint8Array({ maxLength: 200, size: 'max' }))
  await fc.assert(
    fc.asyncProperty(
      inputs,
      async ([type, bytes]) => decodeMessage(Uint8Array.of(type, ...bytes))?.proposal === undefined
    ),
    { seed: 1 }
  )
  t.pass()
})

test('a trusted peer is redialled within one dial timeout and a second, after a long partition', async t => {
  await simulate(1, async simulation => {
    const { host } = await addNode(simulation)
    const dialler = await addNode(simulation, { nodeManager: { trustedPeers: [host.address] } })
    await simulation.run(1000)
    simulation.partition([host])
    await simulation.run(120_000)
    const initialDialCount = simulation.dials.length
    await simulation.run(70_000)
    t.true(simulation.dials.length - initialDialCount >= 10)
    simulation.heal()
    await simulation.until(() => dialler.host.services.nodeManager.get(host.id) !== undefined, 8000)
  })
})
