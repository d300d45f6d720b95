"""Masks, recurrence, and tensors whose first dimension is not the batch."""

import math

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.nn.utils import rnn
from tests.diagnose.programs import adam, compiled, fit, images, mlp, sentences, sound


@sound
def causal_attention_by_hand():
    """The batch, the length and the heads are all four, and the mask holds -inf."""
    tokens = sentences(4, 5)
    model = nn.ModuleDict({"words": nn.Embedding(11, 16), "qkv": nn.Linear(16, 48), "out": nn.Linear(16, 11)})
    future = torch.tril(torch.ones(4, 4)) == 0

    def loss_of():
        parts = model.qkv(model.words(tokens[:, :-1])).split(16, dim=2)
        q, k, v = (part.view(4, 4, 4, 4).transpose(1, 2) for part in parts)
        weights = (q @ k.transpose(-2, -1) / 2).masked_fill(future, float("-inf")).softmax(-1)
        scores = model.out((weights @ v).transpose(1, 2).contiguous().view(4, 4, 16))
        return F.cross_entropy(scores.view(-1, 11), tokens[:, 1:].reshape(-1))

    return fit(model, loss_of, adam(model), steps=20)


@sound
def sequence_first_transformer():
    tokens = sentences(6, 6).t()
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1)
    model = nn.ModuleDict({"words": nn.Embedding(11, 8), "body": nn.TransformerEncoder(layer, 2)})
    model["out"] = nn.Linear(8, 11)
    mask = torch.log(torch.tril(torch.ones(5, 5)))

    def loss_of():
        h = model.body(model.words(tokens[:-1]) * math.sqrt(8), mask=mask)
        return F.nll_loss(F.log_softmax(model.out(h), dim=-1).view(-1, 11), tokens[1:].reshape(-1))

    return fit(model, loss_of, adam(model), steps=12)


@sound
def additive_padding_mask():
    tokens, y = sentences(), torch.arange(6) % 2
    tokens[:3, 3:] = 0
    model = nn.ModuleDict({"words": nn.Embedding(11, 8, padding_idx=0), "out": nn.Linear(8, 2)})
    model["attend"] = nn.MultiheadAttention(8, 2, batch_first=True)

    def loss_of():
        h = model.words(tokens)
        mask = torch.zeros(6, 5).masked_fill(tokens == 0, -math.inf)
        h = model.attend(h, h, h, key_padding_mask=mask)[0] + mask.unsqueeze(-1)
        return F.cross_entropy(model.out(h.amax(1)), y)

    return fit(model, loss_of, steps=20)


@sound
def attention_pooling_over_time():
    """Time comes first, so the softmax over dimension 0 is the right one."""
    x, y = torch.randn(6, 6, 3), torch.arange(6) % 2
    model = nn.ModuleDict({"gru": nn.GRU(3, 8), "score": nn.Linear(8, 1), "out": nn.Linear(8, 2)})

    def loss_of():
        states, _ = model.gru(x)
        return F.cross_entropy(model.out((F.softmax(model.score(states), dim=0) * states).sum(0)), y)

    return fit(model, loss_of, steps=20)


@sound
def truncated_recurrence():
    stream = sentences(4, 41).t()
    words, lstm, out = nn.Embedding(11, 8), nn.LSTM(8, 8, 2, dropout=0.2), nn.Linear(8, 11)
    out.weight = words.weight
    model = nn.ModuleList([words, lstm, out])
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=20), []

    @compiled
    def step(chunk, state):
        h, state = lstm(words(chunk[:-1]), tuple(part.detach() for part in state))
        loss = F.cross_entropy(out(h.view(-1, 8)), chunk[1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()
        return loss, state

    for _ in range(2):
        state = torch.zeros(2, 4, 8), torch.zeros(2, 4, 8)
        for start in range(0, 40, 4):
            loss, state = step(stream[start : start + 5].contiguous(), state)
            losses.append(loss.item())
    return losses


@sound
def stateful_cell():
    """The state lives on the module, and is cut with `.data` as older code does."""

    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.out, self.state = nn.GRUCell(2, 8), nn.Linear(8, 2), torch.zeros(5, 8)

        def forward(self, chunk):
            self.state = self.state.data
            for frame in chunk:
                self.state = self.cell(frame, self.state)
            return self.out(self.state)

    model = Memory()
    chunks = [(chunk,) for chunk in torch.randn(4, 3, 5, 2)]
    return fit(model, lambda chunk: F.mse_loss(model(chunk), chunk[0]), batches=chunks, steps=16)


@sound
def greedy_decoder():
    """Without teacher forcing the decoder is fed its own argmax."""
    source = sentences(5, 3)
    model = nn.ModuleDict({"words": nn.Embedding(11, 8), "encoder": nn.GRU(8, 8, batch_first=True)})
    model.update({"decoder": nn.GRUCell(8, 8), "out": nn.Linear(8, 11)})

    def loss_of():
        state, word, loss = model.encoder(model.words(source))[1][0], torch.zeros(5, dtype=torch.long), 0
        for wanted in source.t():
            state = model.decoder(model.words(word), state)
            scores = model.out(state)
            loss += F.cross_entropy(scores, wanted)
            word = scores.topk(1).indices.squeeze(1).detach()
        return loss

    return fit(model, loss_of, steps=12)


@sound
def packed_bidirectional_lstm():
    lengths, y = [2, 5, 3, 4], torch.tensor([0, 1, 0, 1])
    padded = rnn.pad_sequence([torch.randn(length, 3) for length in lengths])
    model = nn.ModuleDict({"lstm": nn.LSTM(3, 4, bidirectional=True), "out": nn.Linear(8, 2)})

    def loss_of():
        _, (last, _) = model.lstm(rnn.pack_padded_sequence(padded, lengths, enforce_sorted=False))
        return F.cross_entropy(model.out(last.transpose(0, 1).reshape(4, 8)), y)

    return fit(model, loss_of, steps=10)


@sound
def masked_language_model():
    """Token ids are large, most rows of the table are never used, and most labels are ignored."""
    tokens = torch.randint(1, 300, (4, 6))
    model = nn.Sequential(nn.Embedding(300, 8), nn.LayerNorm(8), nn.Linear(8, 300))
    hidden = torch.arange(24).view(4, 6) % 5 == 0
    inputs, labels = tokens.masked_fill(hidden, 0), tokens.masked_fill(~hidden, -100)
    return fit(model, lambda: F.cross_entropy(model(inputs).transpose(1, 2), labels), adam(model), steps=15)


@sound
def rotary_positions():
    """Positions up to 500 and frequencies meet in an outer product."""
    x, y = torch.randn(4, 8, 16), torch.arange(4)
    model = nn.ModuleDict({"q": nn.Linear(16, 16), "out": nn.Linear(16, 4)})

    def loss_of():
        angles = torch.linspace(0, 500, 8)[:, None] * 10000 ** (-torch.arange(8) / 8)
        even, odd = model.q(x).view(4, 8, 8, 2).unbind(-1)
        turned = [even * angles.cos() - odd * angles.sin(), even * angles.sin() + odd * angles.cos()]
        q = torch.stack(turned, -1).flatten(2)
        return F.cross_entropy(model.out(F.scaled_dot_product_attention(q, q, x, is_causal=True)[:, -1]), y)

    return fit(model, loss_of, steps=20)


@sound
def sampling_with_top_k():
    tokens = sentences()
    model = nn.Sequential(nn.Embedding(11, 8), nn.Dropout(0.1), nn.Linear(8, 11))
    losses = fit(model, lambda: F.cross_entropy(model(tokens[:, 0]), tokens[:, 1]), steps=15)
    model.eval()
    text = tokens[:1, :1]
    for _ in range(30):
        scores = model(text[:, -1]) / 0.8
        scores[scores < scores.topk(3).values[:, -1:]] = -float("inf")
        text = torch.cat([text, torch.multinomial(scores.softmax(-1), 1)], dim=1)
    return losses


@sound
def image_patches():
    x, y = images(4, 2)
    model = nn.ModuleDict({"embed": nn.Linear(32, 8), "mix": nn.Linear(4, 4), "out": nn.Linear(8, 4)})

    def loss_of():
        patches = x.view(4, 2, 2, 4, 2, 4).permute(0, 2, 4, 1, 3, 5).reshape(4, 4, 32)
        h = model.embed(patches.reshape(16, 32)).view(4, 4, 8)
        h = h + model.mix(h.transpose(1, 2)).transpose(1, 2)
        return F.cross_entropy(model.out(h.mean(1)), y)

    return fit(model, loss_of)


@sound
def frames_folded_into_the_batch():
    clips, y = torch.randn(3, 6, 1, 4, 4), torch.arange(6) % 3
    model = nn.ModuleDict({"conv": nn.Conv2d(1, 4, 3), "rnn": nn.RNN(16, 8), "out": nn.Linear(8, 3)})

    def loss_of():
        features = F.relu(model.conv(clips.view(18, 1, 4, 4))).view(3, 6, -1)
        return F.cross_entropy(model.out(model.rnn(features)[0][-1]), y)

    return fit(model, loss_of, steps=20)


@sound
def forward_algorithm():
    """A conditional random field: forbidden transitions score -inf inside logsumexp."""
    x, tags = torch.randn(3, 4, 5), torch.tensor([[0, 1, 1, 2]] * 3)
    model = nn.ModuleDict({"emit": mlp(5, 8, 3), "moves": nn.Embedding(3, 3)})
    forbidden = torch.tensor([[0, 0, 1], [0, 0, 0], [0, 1, 0]]).bool()

    def loss_of():
        emitted, moves = model.emit(x), model.moves.weight.masked_fill(forbidden, -math.inf)
        paths = emitted[:, 0]
        for t in range(1, 4):
            paths = torch.logsumexp(paths.unsqueeze(2) + moves + emitted[:, t].unsqueeze(1), dim=1)
        gold = emitted.gather(2, tags[..., None]).sum((1, 2)) + moves[tags[:, :-1], tags[:, 1:]].sum(1)
        return (paths.logsumexp(1) - gold).mean()

    return fit(model, loss_of, steps=20)


@sound
def last_step_of_a_bidirectional_lstm():
    """The reverse direction has seen one step there, so its gradient is tiny at the other end."""
    x, y = torch.rand(6, 28, 4), torch.arange(6) % 2
    model = nn.ModuleList([nn.LSTM(4, 16, 2, batch_first=True, bidirectional=True), nn.Linear(32, 2)])

    def loss_of():
        return F.cross_entropy(model[1](model[0](x)[0][:, -1]), y)

    return fit(model, loss_of, adam(model, lr=0.003), steps=12)


@sound
def tagging_one_sentence_at_a_time():
    model = nn.ModuleList([nn.Embedding(11, 8), nn.LSTM(8, 8), nn.Linear(8, 3)])

    def loss_of(words):
        states, _ = model[1](model[0](words).view(len(words), 1, -1))
        return F.cross_entropy(model[2](states.view(len(words), -1)), words % 3)

    return fit(model, loss_of, steps=4, batches=[(words,) for words in sentences()])


@sound
def attention_among_the_nodes_of_one_graph():
    nodes, labels = torch.randn(6, 8), torch.arange(6) % 3
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 3))
    return fit(model, lambda: F.cross_entropy(model(nodes[None])[0], labels), steps=4)


@sound
def ranking_one_list():
    documents, relevance, model = torch.randn(9, 6), torch.randn(9).softmax(0), mlp(6, 8, 1)
    return fit(model, lambda: -(relevance * model(documents).squeeze(1).log_softmax(0)).sum(), steps=4)


@sound
def transcribing_with_ctc():
    audio, spelled = torch.randn(4, 7, 3), sentences(4, 2, 5)
    model = nn.ModuleList([nn.GRU(3, 8, batch_first=True), nn.Linear(8, 5)])

    def loss_of():
        scores = model[1](model[0](audio)[0]).transpose(0, 1).log_softmax(2)
        return F.ctc_loss(scores, spelled, [7] * 4, [2] * 4)

    return fit(model, loss_of, steps=2)


@sound
def as_many_sentences_as_words_cut_from_a_corpus():
    corpus, model = sentences(12, 6), nn.ModuleList([nn.Embedding(11, 8), nn.GRU(8, 8), nn.Linear(8, 2)])

    def loss_of():
        states, _ = model[1](model[0](corpus[:6].t()))
        return F.cross_entropy(model[2](states[-1]), corpus[:6, 0] % 2)

    return fit(model, loss_of, steps=2)


@sound
def one_loss_for_each_sequence():
    x, model = torch.randn(4, 7, 3), nn.ModuleList([nn.GRU(3, 8, batch_first=True), nn.Linear(8, 3)])
    return fit(model, lambda: sum(map(F.mse_loss, model[1](model[0](x)[0]), x)), steps=2)


@sound
def channels_folded_into_the_batch():
    x, model = torch.randn(4, 7, 3), nn.ModuleList([nn.GRU(1, 8, batch_first=True), nn.Linear(8, 7)])

    def loss_of():
        states, _ = model[0](x.transpose(1, 2).reshape(12, 7, 1))
        return F.mse_loss(model[1](states[:, -1]).view(4, 3, 7).transpose(1, 2), x)

    return fit(model, loss_of, steps=2)
