import { TRAILING_TXS } from '@chainmesh/store'
import { parseAddress } from '../address.js'
import { getBlockLink, splitTransfers, verifyBlock } from '../block.js'
import { decodeGenesis, genesisHash } from '../genesis.js'
import { Schedule } from '../schedule.js'
import { getTransferId } from '../transfer.js'
import { applyBlock, applyGenesis } from './apply.js'
import { getBlockWeight } from './weight.js'
import type { Genesis } from '../genesis.js'
import type { VerifierParams } from './verifier.js'
import type { ChainRules } from '@chainmesh/store'

export interface ChainRulesInit extends Pick<VerifierParams, 'verifiedCount'> {
  workers?: number | undefined
  readWallTime: () => number
}

export interface LedgerRules {
  genesis: Genesis
  schedule: Schedule
  rules: ChainRules
}

export function createChainRules(
  genesisBytes: Uint8Array,
  { workers, verifiedCount, readWallTime }: ChainRulesInit
): LedgerRules {
  const genesis = decodeGenesis(genesisBytes)
  const authorities = genesis.authorities.map(address => parseAddress(address))
  const schedule = new Schedule({ authorities, intervalMs: genesis.blockIntervalMs })
  const params: VerifierParams = { network: genesisHash(genesisBytes), schedule, verifiedCount }
  const rules: ChainRules = {
    link: getBlockLink,
    txs: splitTransfers,
    txId: getTransferId,
    compact: TRAILING_TXS,
    weight: getBlockWeight,
    // It ignores the clock and the state. If it passed on only some nodes, an authority could sign an invalid block that
    // those nodes forward and the others penalise them for.
    precheckBlock: block => verifyBlock(block, params.network, schedule),
    verify: { module: new URL('./verifier.js', import.meta.url), params, threads: workers },
    apply: (block, state) => {
      return block.height === 0 ? applyGenesis(genesis, state) : applyBlock(block, state, schedule, readWallTime())
    }
  }
  return { genesis, schedule, rules }
}
