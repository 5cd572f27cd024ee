import { ACCEPTED, invalid, refused, sha256 } from '@chainmesh/core'
import { createMempool, openChain } from '@chainmesh/store'
import test from 'ava'
import { createBlock, createTempDirectory, GENESIS, getOutcomes, openTempChain, toBytes } from './fixtures/chains.js'

const RULE_NAMES = ['precheckBlock', 'signManifest', 'verifyManifest']
const block = createBlock(GENESIS, 'a')
const manifestId = sha256(block)
const passAll = () => undefined
const createInstance = members => {
  class Rules {}
  Object.assign(Rules.prototype, members)
  return new Rules()
}

test('the chain exposes exactly the forwarding rules that it is given', async t => {
  for (const names of [[], ['precheckBlock'], ['verifyManifest'], RULE_NAMES]) {
    const chain = await openTempChain(t, { rules: Object.fromEntries(names.map(name => [name, passAll])) })
    t.deepEqual(
      RULE_NAMES.filter(name => name in chain),
      names
    )
  }
})

test("a class's forwarding rules keep their receiver, and may be asynchronous", async t => {
  class Rules {
    #refusal = refused('LATER', 'not yet')
    #prefix = toBytes('signed')
    precheckBlock(bytes) {
      return bytes === block ? undefined : this.#refusal
    }
    async signManifest(_, id) {
      return Buffer.concat([this.#prefix, id])
    }
    async verifyManifest(id, signature) {
      return Buffer.concat([this.#prefix, id]).equals(signature) ? undefined : this.#refusal
    }
  }
  const chain = await openChain({ directory: createTempDirectory(t), genesis: GENESIS, rules: new Rules() })
  t.teardown(async () => chain.close())
  t.is(chain.precheckBlock(block), undefined)
  t.like(chain.precheckBlock(GENESIS), { code: 'LATER' })
  const signature = await chain.signManifest(block, manifestId)
  t.is(await chain.verifyManifest(manifestId, signature), undefined)
  t.like(await chain.verifyManifest(sha256(GENESIS), signature), { code: 'LATER' })
})

test('import does not call precheckBlock', async t => {
  const chain = await openTempChain(t, { rules: { precheckBlock: () => invalid('BAD', 'never passes') } })
  t.deepEqual(getOutcomes(await chain.import([block])), ['accepted'])
})

test('misspelt, misplaced and mistyped forwarding rules are rejected', async t => {
  const init = { directory: createTempDirectory(t), genesis: GENESIS }
  const chain = await openTempChain(t)
  for (const wrapMembers of [members => members, createInstance]) {
    for (const name of ['precheck', 'preCheckBlock', 'precheckBlocks', 'signManifets', 'verifyManfest'])
      await t.throwsAsync(openChain({ ...init, rules: wrapMembers({ [name]: passAll }) }), { code: 'BAD_RULES' }, name)
    for (const name of RULE_NAMES) {
      for (const rules of [
        wrapMembers({ [name]: true }),
        wrapMembers({ [name]: null }),
        { verify: wrapMembers({ verifyTx: passAll, [name]: passAll }) }
      ])
        await t.throwsAsync(openChain({ ...init, rules }), { code: 'BAD_RULES', message: new RegExp(name) })
      await t.throwsAsync(openChain(wrapMembers({ ...init, [name]: passAll })), { code: 'BAD_OPTION' })
      t.throws(() => createMempool({ chain, rules: wrapMembers({ [name]: passAll }) }), { code: 'BAD_RULES' })
    }
  }
})

test('a forwarding rule that returns a wrong type fails with BAD_RULES', async t => {
  let result
  const chain = await openTempChain(t, { rules: Object.fromEntries(RULE_NAMES.map(name => [name, () => result])) })
  for (const value of [true, false, null, 'signature', ACCEPTED]) {
    for (result of [value, Promise.resolve(value)]) {
      for (const name of RULE_NAMES)
        await t.throwsAsync(async () => chain[name](block, manifestId), {
          code: 'BAD_RULES',
          message: new RegExp(name)
        })
    }
  }
})
