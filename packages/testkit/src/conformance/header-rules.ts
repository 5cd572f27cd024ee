/** The rules for a `Chain`'s optional `headers` and `minimumWeight`. */
import { assertMatches, assertOutcome, assertRule, formatValue, skipRule } from './assertions.js'
import { createMalformedInputs, embedInFrame } from './bytes.js'
import type { CheckContext, ConformanceRule, TestBlock } from './check-context.js'
import type { ChainHeaders, HeaderBranch } from '@chainmesh/core'

const getHeadersPort = ({ chain }: CheckContext): ChainHeaders => chain.headers ?? skipRule('the chain has no headers')

function getHeaders(context: CheckContext, blocks: TestBlock[]): Uint8Array[] {
  return blocks.map(({ block }) => {
    const header = getHeadersPort(context).getHeader(block)
    assertRule(header instanceof Uint8Array, `getHeader() of a block that links is ${formatValue(header)}`)
    return header
  })
}

async function openBranch(context: CheckContext, { hash, height }: TestBlock): Promise<HeaderBranch> {
  const branch = await getHeadersPort(context).openBranch(hash)
  assertMatches(`the tip of openBranch() at height ${height}`, branch?.tip, { hash, height })
  return branch!
}

/** `extend` must pass, and advance the tip to the last of `blocks`. */
async function extendBranch(context: CheckContext, branch: HeaderBranch, blocks: TestBlock[]): Promise<void> {
  const { hash, height } = blocks.at(-1)!
  const headers = getHeaders(context, blocks).map(embedInFrame)
  assertMatches('extend() of valid headers', await branch.extend(headers), undefined)
  assertMatches('the tip after extend()', branch.tip, { hash, height })
}

export const HEADER_RULES: Record<string, ConformanceRule> = {
  'header-link': {
    description: 'a header links as its block does, and neither getHeader() nor link() throws on malformed input',
    async check(context) {
      const headers = getHeadersPort(context)
      const blocks = await context.createBranch(2, { txs: await context.createTxs(2) })
      for (const [index, header] of getHeaders(context, blocks).entries()) {
        const { hash, parent, block } = blocks[index]!
        assertMatches("link() of a block's header", headers.link(embedInFrame(header)), { hash, parent })
        for (const input of createMalformedInputs(block)) headers.getHeader(input)
        for (const input of createMalformedInputs(header)) headers.link(input)
      }
    }
  },
  'header-read': {
    description: "read() returns the best branch's headers, within count and maxBytes but at least one",
    async check(context) {
      const headers = getHeadersPort(context)
      if (headers.read === undefined) skipRule('the headers have no read()')
      const expectedHeaders = getHeaders(context, await context.growChain(3, await context.createTxs(1)))
      const twoHeaderBytes = expectedHeaders[0]!.byteLength + expectedHeaders[1]!.byteLength
      const assertRead = async (from: number, count: number, maxBytes: number, expected: Uint8Array[]): Promise<void> =>
        assertMatches(`read(${from}, ${count}, ${maxBytes})`, await headers.read!(from, count, maxBytes), expected)
      await assertRead(1, 9, 9 * twoHeaderBytes, expectedHeaders)
      await assertRead(2, 1, twoHeaderBytes, expectedHeaders.slice(1, 2))
      await assertRead(1, 3, twoHeaderBytes, expectedHeaders.slice(0, 2))
      await assertRead(1, 3, 1, expectedHeaders.slice(0, 1))
      await assertRead(4, 1, twoHeaderBytes, [])
      if (context.chain.status().finalized > 0) return
      const heavierBranch = await context.createBranch(4)
      await context.import(heavierBranch)
      await assertRead(1, 9, 9 * twoHeaderBytes, getHeaders(context, heavierBranch))
    }
  },
  'header-open': {
    description: 'openBranch() starts at any stored block with its cumulative weight, and at no other',
    async check(context) {
      const headers = getHeadersPort(context)
      const genesisWeight = context.chain.status().weight
      const { best, competingBranch } = await context.createFork()
      const [sideBlock, ...descendants] = competingBranch
      assertMatches('openBranch() at an unknown block', await headers.openBranch(sideBlock!.hash), undefined)
      await context.import([sideBlock!])
      assertMatches("the genesis's tip", (await openBranch(context, await context.getGenesis())).tip, {
        weight: genesisWeight
      })
      assertMatches("the head's tip", (await openBranch(context, best.at(-1)!)).tip, {
        weight: context.chain.status().weight
      })
      const branch = await openBranch(context, sideBlock!)
      await extendBranch(context, branch, descendants)
      await context.import(descendants)
      assertMatches("the side branch's tip", branch.tip, { weight: context.chain.status().weight })
    }
  },
  'header-extend': {
    description: 'extend() advances its own tip to the weight that import() gives, and stores nothing',
    async check(context) {
      const genesis = await context.getGenesis()
      const [branch, otherBranch] = [await openBranch(context, genesis), await openBranch(context, genesis)]
      const blocks = await context.createBranch(4)
      await extendBranch(context, branch, blocks.slice(0, 2))
      assertMatches("another branch's tip", otherBranch.tip, { height: 0 })
      await extendBranch(context, branch, blocks.slice(2))
      const links = blocks.map(({ hash, parent }) => ({ hash, parent }))
      assertMatches('extend() with links', await otherBranch.extend(getHeaders(context, blocks), links), undefined)
      assertMatches('status() after extend()', context.chain.status(), { hash: genesis.hash })
      assertMatches('get() after extend()', await context.chain.get(blocks[0]!.hash), undefined)
      await context.importValidBlocks(blocks)
      const { height, hash, weight } = context.chain.status()
      for (const { tip } of [branch, otherBranch]) assertMatches('the tip', tip, { height, hash, weight })
    }
  },
  'header-early': {
    description: 'a header whose parent is not the tip is early, and the tip stays at the last valid header',
    async check(context) {
      const branch = await openBranch(context, await context.getGenesis())
      const [first, second, third] = (await context.createBranch(3)) as [TestBlock, TestBlock, TestBlock]
      assertOutcome('a header after a gap', await branch.extend(getHeaders(context, [first, third])), 'early')
      assertMatches('the tip', branch.tip, { hash: first.hash, height: 1 })
      await extendBranch(context, branch, [second, third])
    }
  },
  'header-garbage': {
    description: 'extend() does not throw on malformed input, and an undecodable header is invalid',
    async check(context) {
      const genesis = await context.getGenesis()
      const [header] = getHeaders(context, await context.createBranch(1))
      for (const input of createMalformedInputs(header!)) {
        const verdict = await (await openBranch(context, genesis)).extend([input])
        if (getHeadersPort(context).link(input) === undefined)
          assertOutcome(`the undecodable header ${formatValue(input)}`, verdict, 'invalid')
      }
    }
  },
  'header-invalid': {
    description: 'extend() and import() both reject an invalid header, and the tip stays before it',
    async check(context) {
      const branch = await openBranch(context, await context.getGenesis())
      const [validBlock] = (await context.createBranch(1)) as [TestBlock]
      const invalidBlock = await context.createBlock(validBlock, [], 'invalidHeaderBlock')
      const blocks = [validBlock, invalidBlock]
      assertOutcome('the invalid header', await branch.extend(getHeaders(context, blocks)), 'invalid')
      assertMatches('the tip', branch.tip, { hash: validBlock.hash, height: 1 })
      assertOutcome('its block', (await context.import(blocks))[1], 'invalid')
    }
  },
  'minimum-weight': {
    description: 'minimumWeight is a bigint of at least 0, and import() still accepts the blocks below it',
    async check(context) {
      const { minimumWeight } = context.chain
      if (minimumWeight === undefined) skipRule('the chain has no minimumWeight')
      assertRule(
        typeof minimumWeight === 'bigint' && minimumWeight >= 0n,
        `minimumWeight is ${formatValue(minimumWeight)}`
      )
      await context.growChain(1)
    }
  }
}
