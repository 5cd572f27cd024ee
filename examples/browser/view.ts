/** Shows the peer's state. Text from the network is only ever set as `textContent`. */
import { keyOf, sha256, toHex } from 'chainmesh/plugins'
import { decodeNote, getBlockTime, MAX_TEXT_BYTES } from './wall.js'
import type { Chain, ChainBlock, Mempool, NodeManager, NodeState, NodeStateName } from 'chainmesh/plugins'

const [MAX_SHOWN_BLOCKS, MAX_SHOWN_NOTES] = [6, 50]

// Round-trip times change without an event.
const PEER_REFRESH_MS = 1000

const STATE_LABELS: Record<NodeStateName, string> = {
  starting: 'Connecting',
  'no-peers': 'No peers',
  syncing: 'Syncing',
  behind: 'Behind',
  'in-sync': 'In sync',
  stalled: 'Stalled'
}

const NO_PEERS_ADVICE =
  'This page has no peers, and keeps trying. If you stopped the command, run it again and reload: each run is a new network.'

interface Peer {
  chain: Chain
  mempool: Mempool
  nodeManager: NodeManager
  nodeState: NodeState
  peerId: string
}

const getElement = <Type extends HTMLElement = HTMLElement>(id: string): Type => document.getElementById(id) as Type
const formatCount = (count: number): string => count.toLocaleString('en')

/** Copies a template, and fills the elements whose class is a key of `texts`. */
function createRow(templateId: string, texts: Record<string, string>): HTMLElement {
  const row = getElement<HTMLTemplateElement>(templateId).content.firstElementChild!.cloneNode(true) as HTMLElement
  for (const [className, text] of Object.entries(texts)) row.querySelector(`.${className}`)!.textContent = text
  return row
}

function prependRow(list: HTMLElement, row: HTMLElement, maxCount: number): void {
  list.prepend(row)
  list.children[maxCount]?.remove()
}

/** Without `message`, it hides the problem. */
export function showProblem(message: string = ''): void {
  if (getElement('problem').textContent !== message) getElement('problem').textContent = message
}

export class WallView {
  readonly #peer: Peer
  readonly #ownNoteKeys = new Set<string>()
  readonly #pendingRows = new Map<string, HTMLElement>()
  /** The blocks since the last frame. In a sync, most are never drawn. */
  #newBlocks: ChainBlock[] = []
  #isRenderScheduled = false

  constructor(peer: Peer) {
    this.#peer = peer
    getElement('peer-id').textContent = peer.peerId
    peer.chain.on('head', ({ connected }) => {
      this.#newBlocks = [...this.#newBlocks, ...connected].slice(-MAX_SHOWN_BLOCKS)
      for (const { txs, height } of connected) for (const tx of txs) this.#showNote(tx, height)
      this.#scheduleRender()
    })
    peer.mempool.on('added', txs => {
      for (const { tx } of txs) this.#showNote(tx)
      this.#scheduleRender()
    })
    peer.nodeManager.on('join', this.#scheduleRender)
    peer.nodeManager.on('leave', this.#scheduleRender)
    peer.nodeState.on('change', this.#scheduleRender)
    setInterval(this.#scheduleRender, PEER_REFRESH_MS)
  }

  /** `postNote` returns the reason if the note is rejected. */
  onPost(postNote: (text: string) => Promise<string | undefined>): void {
    const input = getElement<HTMLInputElement>('text')
    getElement<HTMLButtonElement>('post').disabled = false
    getElement('composer').addEventListener('submit', async event => {
      event.preventDefault()
      const text = input.value.trim()
      const excessBytes = new TextEncoder().encode(text).byteLength - MAX_TEXT_BYTES
      let problem: string | undefined
      if (text === '') problem = 'Write a note first.'
      else if (excessBytes > 0) problem = `Shorten the note by ${formatCount(excessBytes)} bytes.`
      else problem = await postNote(text)
      getElement('note-problem').textContent = problem ?? ''
      if (problem === undefined) input.value = ''
    })
  }

  markAsOwn(note: Uint8Array): void {
    this.#ownNoteKeys.add(keyOf(sha256(note)))
  }

  /** Without `height`, the note is in the pool. */
  #showNote(note: Uint8Array, height?: number): void {
    const key = keyOf(sha256(note))
    const author = this.#ownNoteKeys.has(key) ? 'You' : 'From the network'
    const row = this.#pendingRows.get(key) ?? createRow('note-row', { text: decodeNote(note), author })
    if (!this.#pendingRows.delete(key)) prependRow(getElement('notes'), row, MAX_SHOWN_NOTES)
    if (height === undefined) this.#pendingRows.set(key, row)
    row.classList.toggle('pending', height === undefined)
    row.querySelector('.status')!.textContent =
      height === undefined ? 'Waiting for a block' : `In block ${formatCount(height)}`
  }

  readonly #scheduleRender = (): void => {
    if (this.#isRenderScheduled) return
    this.#isRenderScheduled = true
    requestAnimationFrame(() => {
      this.#isRenderScheduled = false
      this.#renderSummary()
      this.#renderBlocks()
      this.#renderPeers()
    })
  }

  #renderSummary(): void {
    const { chain, mempool, nodeManager, nodeState } = this.#peer
    const { state } = nodeState.get()
    const stateElement = getElement('state')
    if (stateElement.dataset.state !== state) stateElement.textContent = STATE_LABELS[state]
    stateElement.dataset.state = state
    getElement('height').textContent = formatCount(chain.status().height)
    getElement('peer-count').textContent = formatCount(nodeManager.list().length)
    getElement('pending-count').textContent = formatCount(mempool.size)
    showProblem(state === 'no-peers' ? NO_PEERS_ADVICE : undefined)
  }

  #renderBlocks(): void {
    for (const { height, hash, block, txs } of this.#newBlocks.splice(0)) {
      const row = createRow('block-row', {
        height: formatCount(height),
        hash: toHex(hash).slice(0, 10),
        time: new Date(getBlockTime(block)).toLocaleTimeString('en', { hourCycle: 'h23' }),
        'note-count': txs.length === 0 ? 'empty' : `${txs.length} ${txs.length === 1 ? 'note' : 'notes'}`
      })
      row.classList.toggle('has-notes', txs.length > 0)
      row.style.setProperty('--hue', String((hash[0]! * 360) / 256))
      prependRow(getElement('blocks'), row, MAX_SHOWN_BLOCKS)
    }
  }

  #renderPeers(): void {
    const { nodeManager } = this.#peer
    const rows = nodeManager
      .describe()
      .peers.map(({ id, agent, roundTripMs }) =>
        createRow('peer-row', {
          name: agent ?? 'Node',
          id: `…${id.slice(-8)}`,
          latency: typeof roundTripMs === 'number' ? `${Math.max(1, Math.round(roundTripMs))} ms` : ''
        })
      )
    getElement('peers').replaceChildren(...rows)
  }
}
