/** A network is described by geth's `genesis.json`: its schedule of forks, and its first accounts. */
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { paramsBlock } from '@ethereumjs/block'
import { createCommonFromGethGenesis } from '@ethereumjs/common'
import { RLP } from '@ethereumjs/rlp'
import { keccak256 } from './encoding.js'
import type { Common, CustomCrypto, GethGenesis } from '@ethereumjs/common'
import type { KZG } from '@ethereumjs/util'

/**
 * ethereumjs decodes a blob transaction only if `kzg` is set, though a block holds no blobs to verify. Only the
 * point-evaluation precompile calls it, and fails: put a KZG library here if your contracts use that.
 */
export const customCrypto: CustomCrypto = { keccak256, kzg: {} as KZG }

/** Every fork up to Osaka is active from the genesis. */
export const DEVNET: GethGenesis = {
  config: {
    chainId: 1337,
    homesteadBlock: 0,
    eip150Block: 0,
    eip155Block: 0,
    eip158Block: 0,
    byzantiumBlock: 0,
    constantinopleBlock: 0,
    petersburgBlock: 0,
    istanbulBlock: 0,
    berlinBlock: 0,
    londonBlock: 0,
    shanghaiTime: 0,
    cancunTime: 0,
    pragueTime: 0,
    osakaTime: 0
  },
  nonce: '0x0',
  timestamp: '0x0',
  difficulty: '0x0',
  gasLimit: '0x1c9c380',
  alloc: {}
}

export function createCommon(network: GethGenesis): Common {
  // ethereumjs 10.2 loses parameters when it parses a `bpo` fork's blob schedule, so those forks keep mainnet's.
  const entries = Object.entries(network.config.blobSchedule ?? {}).filter(([fork]) => !fork.startsWith('bpo'))
  const config = { ...network.config, blobSchedule: Object.fromEntries(entries) }
  return createCommonFromGethGenesis({ ...network, config }, { chain: 'evm', customCrypto, params: paramsBlock })
}

/** Reads `genesis.json`, and `chain.rlp` as `geth export` writes it. Returns nothing if either is missing. */
export function readNetwork(directory: string): { network: GethGenesis; blocks: Uint8Array[] } | undefined {
  const [genesisPath, chainPath] = [join(directory, 'genesis.json'), join(directory, 'chain.rlp')]
  if (!existsSync(genesisPath) || !existsSync(chainPath)) return undefined
  const blocks: Uint8Array[] = []
  for (let bytes: Uint8Array = readFileSync(chainPath); bytes.length > 0;) {
    const { data, remainder } = RLP.decode(bytes, true)
    blocks.push(RLP.encode(data))
    bytes = remainder
  }
  return { network: JSON.parse(readFileSync(genesisPath, 'utf8')) as GethGenesis, blocks }
}
