import { Block, opcodes, script, Transaction } from 'bitcoinjs-lib'

const HEADLINE = 'The Times 03/Jan/2009 Chancellor on brink of second bailout for banks'
const PUBLIC_KEY =
  '04678afdb0fe5548271967f1a67130b7105cd6a828e03909a67962e0ea1f61deb6' +
  '49f6bc3f4cef38c4f35504e51ec112de5c384df7ba0b8d578a4c702b6bf11d5f'

/** Nodes hard-code the genesis, so a file of mainnet blocks may start at height 1. */
export function createMainnetGenesis(): Uint8Array {
  const coinbase = new Transaction()
  coinbase.addInput(
    new Uint8Array(32),
    0xffffffff,
    undefined,
    Buffer.concat([Buffer.from('04ffff001d010445', 'hex'), Buffer.from(HEADLINE)])
  )
  coinbase.addOutput(script.compile([Buffer.from(PUBLIC_KEY, 'hex'), opcodes.OP_CHECKSIG]), 5_000_000_000n)
  const header = {
    prevHash: new Uint8Array(32),
    merkleRoot: coinbase.getHash(),
    timestamp: 1_231_006_505,
    bits: 0x1d00ffff,
    nonce: 2_083_236_893
  }
  return Object.assign(new Block(), header, { transactions: [coinbase] }).toBuffer()
}
