// The JSON that the server sends. The Rust types explain each field.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>;

interface Label {
  tone: "good" | "bad" | "doubt";
  words: string;
}

interface VerdictView {
  verdict: string;
  mark: string;
  label: Label;
}

interface Strategy {
  name: string;
  summary: string;
  steps: [phase: "acquire" | "read" | "work" | "write" | "release", text: string][];
  properties: { distributed: boolean } | null;
  has_session: boolean;
  variants: string[];
  variant_descriptions: Record<string, Pick<Strategy, "summary" | "steps">>;
  reason?: string | null;
}

interface Subject {
  strategy: string;
  variant?: string;
}

interface Lesson {
  name: string;
  title: string;
  plays: Subject[];
  subjects: Subject[];
  setup: { instances: { lease_ms: number }[] };
}

interface Catalog {
  strategies: Strategy[];
  lessons: Lesson[];
  games: { subject: Subject; hint: string }[];
  verdicts: VerdictView[];
  race_limits: Record<"stock" | "buyers" | "work_ms", { start: number; end: number }>;
}

interface Cell extends Subject, VerdictView {
  lesson: string;
}

interface Matrix {
  cells: Cell[];
  total: number;
  tally: string;
}

interface TimelineEvent {
  at_ms: number;
  buyer: string | null;
  kind: string;
  text: string;
  note: string | null;
  shows_lost_update: boolean;
  step: number | null;
  holder: string | null;
  holders: (string | null)[];
  lease_left_ms: number | null;
  remaining: number;
  sold: number;
  again?: boolean;
  cause?: string;
  whose?: string | null;
  command?: string;
  reply?: string;
}

interface Buyer {
  name: string;
  instance: number;
}

/** What a play and a game both have. */
interface Recording extends Subject {
  buyers: Buyer[];
  events: TimelineEvent[];
  sold: number;
  remaining: number;
  wrong_at: number | null;
}

interface Play extends Recording {
  label: Label;
  explanation: string;
  scripts: Record<string, string>;
  source: Source;
}

interface SourceMark {
  path: string;
  lines: number[];
  deciding_lines: number[];
}

interface Source {
  files: { path: string; text: string }[];
  marks: SourceMark[][];
}

interface BuyerState extends Buyer {
  status: "ready" | "moving" | "waiting" | "at" | "done" | "dead";
  outcome?: string;
  next_step: number | null;
}

interface GameState extends Recording {
  game: string;
  move_count: number;
  move_error: string | null;
  buyers: BuyerState[];
  instances: ("running" | "paused" | "dead")[];
  holder: string | null;
  lease_left_ms: number | null;
  step_offers: MoveButton[];
  last_reads: (number | null)[];
  lease_offer: MoveButton;
  lease_note: string | null;
  closing: { move: Move; text: string } | null;
  ending: Ending | null;
}

interface MoveButton {
  label: string;
  effect: string;
  move?: Move | null;
}

interface Ending {
  is_won: boolean;
  label: Label;
  text: string;
}

interface Move {
  move: "step" | "retry" | "outlast-lease" | "pause" | "resume" | "kill";
  buyer?: string;
  instance?: number;
}

interface Unavailable {
  strategy: string;
  reason: string;
}

type Setting =
  | "instances"
  | "connections"
  | "work_ms"
  | "slow_ms"
  | "slow_percent"
  | "quantity"
  | "skus"
  | "cart"
  | "skew"
  | "hot_percent"
  | "pool_size"
  | "rate"
  | "delay_ms"
  | "segments"
  | "lease_ms"
  | "handover"
  | "retry_ms";

type SettingValue = number | "on" | "off";

interface Run extends Record<Setting, SettingValue | null> {
  strategy: string;
  label: Label;
  stock: number;
  sold: number;
  oversold: number;
  lost_updates: number;
  busy: number;
  unknown: number;
  errors: number;
  sales_per_second: number;
  answers_per_second: number;
  p50_ms: number | null;
  p99_ms: number | null;
  hold_ms: number | null;
  round_trips_per_sale: number | null;
  retries: number | null;
  deadlocks: number | null;
  hot: GroupFigures | null;
  rest: GroupFigures | null;
  stock_in: string | null;
  syncs: boolean | null;
  work_inside_lock: boolean | null;
  matrix_failures: string[] | null;
  spread: Record<Speed, [number, number] | null>;
  trials: unknown[];
}

interface GroupFigures {
  sales_per_second: number;
  p99_ms: number | null;
  busy: number;
}

type Speed = "sales_per_second" | "answers_per_second";

interface Comparison {
  at: SettingValue[];
  runs: number[];
  sentence: string;
}

interface BenchReport {
  runs: Run[];
  unavailable: Unavailable[];
  headline: string;
  conditions: string;
  swept: Setting[];
  comparisons: Comparison[];
  caveats: string[];
  settings: {
    duration_ms: number | null;
    requests: number | null;
    repeat: number;
    sold_out: boolean;
    wait_ms: number | null;
    targets: string[];
  };
  environment: {
    started_at: string;
    stocklock: string;
    debug_build: boolean;
    platform: string;
    cores: number;
    stores: { name: string; version: string | null; durability: string | null }[];
  };
}

interface RaceRequest {
  strategies: string[];
  stock: number;
  buyers: number;
  work_ms: number;
}

interface LaneFigures {
  stocked: number;
  sold: number;
  remaining: number;
  held: number;
  excess?: string | null;
  note?: string | null;
}

interface Lane extends LaneFigures {
  label: Label;
}

interface RaceProgress {
  update: "progress";
  strategy: string;
  status: string;
  lane: Lane | null;
  rate: number | null;
}

interface RaceFinish {
  update: "finished";
  strategy: string;
  lane: Lane;
  rate: number | null;
  results: BenchReport;
  file: string;
}

type RaceUpdate = RaceProgress | RaceFinish;

/** One of the page's tabs. `show` gets the segments of the URL hash after the tab's own. */
interface View {
  element: HTMLElement;
  show?: (segments: string[]) => void;
  hide?: () => void;
  /** Where its tab leads, if that is more than its name. */
  getHash?: () => string;
}
