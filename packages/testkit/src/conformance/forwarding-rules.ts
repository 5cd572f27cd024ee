/** The rules for a `Chain`'s optional `precheckBlock`, `signManifest` and `verifyManifest`. */
import { equalBytes, sha256 } from '@chainmesh/core'
import { isVerdict } from '@chainmesh/core/internal'
import { assertMatches, assertNotInvalid, assertRule, formatValue, skipRule } from './assertions.js'
import { createMalformedInputs, embedInFrame, flipByte, spreadOffsets } from './bytes.js'
import type { CheckContext, ConformanceRule } from './check-context.js'
import type { Verdict } from '@chainmesh/core'

// The relay's limit.
const MAX_SIGNATURE_BYTES = 4096

// Every byte of a typical fixture's block. Each costs a few prechecks.
const MAX_MUTATED_OFFSETS = 512

// A changed block may meet a test network's easy target by chance, but not this many times in a row.
const MUTATIONS_PER_OFFSET = 32

function requireRuleResult(callDescription: string, result: unknown): Verdict | undefined {
  assertRule(
    result === undefined || (isVerdict(result) && result.outcome !== 'accepted' && result.outcome !== 'stored'),
    `${callDescription} returned ${formatValue(result)}, expected undefined to pass, or a verdict that does not accept`
  )
  return result
}

async function precheckBlock({ chain }: CheckContext, block: Uint8Array): Promise<Verdict | undefined> {
  if (chain.precheckBlock === undefined) skipRule('the chain has no precheckBlock()')
  return requireRuleResult('precheckBlock()', await chain.precheckBlock(block))
}

async function verifyManifest(
  { chain }: CheckContext,
  manifestId: Uint8Array,
  signature: Uint8Array
): Promise<Verdict | undefined> {
  if (chain.verifyManifest === undefined) skipRule('the chain has no verifyManifest()')
  return requireRuleResult('verifyManifest()', await chain.verifyManifest(manifestId, signature))
}

async function assertByteCovered(context: CheckContext, block: Uint8Array, offset: number): Promise<void> {
  const { hash } = context.chain.link(block)!
  const message = `a block passes after a change to byte ${offset} of ${block.byteLength}`
  let isCovered = false
  for (let mask = 1; mask <= MUTATIONS_PER_OFFSET; mask++) {
    const mutatedBlock = flipByte(block, offset, mask)
    const link = context.chain.link(mutatedBlock)
    const hasSameHash = link !== undefined && equalBytes(link.hash, hash)
    // A hash may omit single bits, so the single-bit masks that keep it are always tried.
    if (isCovered && !(hasSameHash && (mask & (mask - 1)) === 0)) continue
    const hasPassed = link !== undefined && (await precheckBlock(context, mutatedBlock)) === undefined
    assertRule(!(hasPassed && hasSameHash), message)
    isCovered ||= !hasPassed
  }
  assertRule(isCovered, message)
}

/** Signs the manifest of a new block, as its publisher does. */
async function createSignedManifest(context: CheckContext): Promise<{ manifestId: Uint8Array; signature: Uint8Array }> {
  const { chain } = context
  if (chain.signManifest === undefined) skipRule('the chain has no signManifest()')
  const { block } = (await context.growChain(1, await context.createTxs(3)))[0]!
  const manifestId = sha256(block)
  const signature = await chain.signManifest(block, manifestId)
  if (signature === undefined) skipRule("signManifest() does not sign the fixture's blocks")
  assertRule(
    signature instanceof Uint8Array && signature.byteLength > 0 && signature.byteLength <= MAX_SIGNATURE_BYTES,
    `signManifest() returned ${formatValue(signature)}, expected 1 to ${MAX_SIGNATURE_BYTES} bytes`
  )
  return { manifestId, signature }
}

export const FORWARDING_RULES: Record<string, ConformanceRule> = {
  'precheck-valid': {
    description: 'precheckBlock() never finds a valid block invalid, even before its parent, and does not import it',
    async check(context) {
      const blocks = await context.createBranch(2, { txs: await context.createTxs(3) })
      for (const { block, height } of blocks)
        assertNotInvalid(`the valid block at height ${height}`, await precheckBlock(context, embedInFrame(block)))
      assertMatches('status(), after precheckBlock(),', context.chain.status(), { height: 0 })
      await context.importValidBlocks(blocks)
      assertNotInvalid('an imported block', await precheckBlock(context, blocks[0]!.block))
    }
  },
  'precheck-coverage': {
    description: 'precheckBlock() covers every byte of a block, and does not throw on malformed bytes',
    async check(context) {
      const { chain } = context
      const { block, hash } = await context.createBlock(await context.getGenesis(), await context.createTxs(3))
      // The valid block is last, as a precheck that takes one block for each slot would then reject every copy.
      for (const offset of spreadOffsets(block, MAX_MUTATED_OFFSETS)) await assertByteCovered(context, block, offset)
      for (const input of createMalformedInputs(block)) {
        const link = chain.link(input)
        if (link === undefined || (await precheckBlock(context, input)) !== undefined) continue
        assertRule(
          !equalBytes(link.hash, hash),
          `a copy of ${input.byteLength} bytes passes, with the hash of a block of ${block.byteLength}`
        )
      }
      const verdict = await precheckBlock(context, block)
      if (verdict !== undefined) skipRule(`the fixture's block does not pass precheckBlock(): ${formatValue(verdict)}`)
    }
  },
  'manifest-signature': {
    description: 'verifyManifest() passes the result of signManifest(), however often it is called',
    async check(context) {
      const { manifestId, signature } = await createSignedManifest(context)
      // One call more than the two manifests that a chain may take for a slot.
      for (const callNumber of [1, 2, 3]) {
        const verdict = await verifyManifest(context, embedInFrame(manifestId), embedInFrame(signature))
        assertMatches(`the result of call ${callNumber}`, verdict, undefined)
      }
    }
  },
  'manifest-forgery': {
    description: 'verifyManifest() gives a verdict for a forged signature, and then still passes the real one',
    async check(context) {
      const { manifestId, signature } = await createSignedManifest(context)
      const forgedSignatures = createMalformedInputs(signature)
      for (const offset of manifestId.keys()) {
        const otherId = flipByte(manifestId, offset)
        for (const input of offset === 0 ? [signature, ...forgedSignatures] : [signature]) {
          assertRule(
            (await verifyManifest(context, otherId, input)) !== undefined,
            `${formatValue(input)} passes for an unsigned id, which differs from the signed one in byte ${offset}`
          )
        }
      }
      assertMatches(
        'the result for the real signature',
        await verifyManifest(context, manifestId, signature),
        undefined
      )
    }
  }
}
